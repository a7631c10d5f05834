"""A throwaway certificate for `localhost`."""

from dataclasses import dataclass

import trustme

from bench.lab import HOST, Lab

SERVER_NAME = "localhost"


@dataclass(frozen=True)
class Certificate:
    """Paths of PEM files."""

    authority: str
    key_and_chain: str

    @staticmethod
    def issue(lab: Lab) -> Certificate:
        authority = trustme.CA()
        leaf = authority.issue_cert(SERVER_NAME, HOST)
        return Certificate(
            lab.write("authority.pem", authority.cert_pem.bytes().decode()),
            lab.write("server.pem", leaf.private_key_and_cert_chain_pem.bytes().decode()),
        )
