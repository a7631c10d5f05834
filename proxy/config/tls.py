"""Settings of TLS, on either side, and the contexts that their files make."""

import ssl
from pathlib import Path
from typing import Annotated, Literal, NoReturn, Self

from pydantic import AfterValidator, model_validator

from proxy.config.addresses import parse_authority
from proxy.config.base import Settings
from proxy.config.errors import Mistake
from proxy.config.units import OrUnset, PolicyPath, Switch, Text


def _parse_server_name(text: str) -> str:
    host, port = parse_authority(text)
    if port is not None:
        raise ValueError("is a name in the upstream's certificate, without a port")
    return host


def _check_ciphers(text: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers(text)
    except ssl.SSLError, ValueError:
        raise ValueError(
            "names no TLS 1.2 cipher that OpenSSL has; write a list such as DEFAULT or AES128-SHA:AES256-SHA"
        ) from None
    return text


_Ciphers = OrUnset[Annotated[Text, AfterValidator(_check_ciphers)]]


class ListenerTlsSettings(Settings):
    cert: PolicyPath
    """A PEM file with the listener's certificate, followed by its chain."""
    key: OrUnset[PolicyPath] = None
    """A PEM file with its private key. Default: the `cert` file."""
    client_ca: OrUnset[PolicyPath] = None
    """A PEM file with the authorities of callers' certificates. Default: none is asked for."""
    client_cert: Literal["required", "optional"] = "required"
    """With `client_ca`, whether a caller that shows no certificate is refused. Default: required."""
    ciphers: _Ciphers = None
    """OpenSSL's list of the TLS 1.2 ciphers to accept. Default: strong ones with forward secrecy."""

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.cert, self.key, self.client_ca) if path is not None]

    def context(self) -> ssl.SSLContext:
        """Reads the files as they are now. Raises Mistake."""
        context = _new_context(ssl.PROTOCOL_TLS_SERVER, self.ciphers)
        context.set_alpn_protocols(["h2", "http/1.1"])
        _load_pair(context, self.cert, self.key)
        if self.client_ca is not None:
            _load_authorities(context, self.client_ca, "client_ca")
            context.verify_mode = ssl.CERT_REQUIRED if self.client_cert == "required" else ssl.CERT_OPTIONAL
        return context

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "client_cert" in self.model_fields_set and self.client_ca is None:
            raise Mistake("needs `client_ca`, to say whose certificates count", "client_cert")
        self.context()
        return self


class UpstreamTlsSettings(Settings):
    ca: OrUnset[PolicyPath] = None
    """A PEM file with the only authorities to trust. Default: the system's."""
    cert: OrUnset[PolicyPath] = None
    """A PEM file with the certificate to show, followed by its chain. Default: none."""
    key: OrUnset[PolicyPath] = None
    """A PEM file with its private key. Default: the `cert` file."""
    server_name: OrUnset[Annotated[Text, AfterValidator(_parse_server_name)]] = None
    """The name to send by SNI and to expect in the certificate. Default: the URL's host."""
    verify: Switch = True
    """`off` accepts any certificate, so anyone on the path can pose as the server. Default: on."""
    ciphers: _Ciphers = None
    """OpenSSL's list of the TLS 1.2 ciphers to offer. Default: strong ones with forward secrecy."""

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.ca, self.cert, self.key) if path is not None]

    def context(self) -> ssl.SSLContext:
        """Reads the files as they are now. Raises Mistake."""
        context = self._from_files()
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.ca is None:
            context.load_default_certs()
        return context

    def _from_files(self) -> ssl.SSLContext:
        context = _new_context(ssl.PROTOCOL_TLS_CLIENT, self.ciphers)
        if self.ca is not None:
            _load_authorities(context, self.ca, "ca")
        if self.cert is not None:
            _load_pair(context, self.cert, self.key)
        return context

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key is not None and self.cert is None:
            raise Mistake("needs `cert`, the certificate that it belongs to", "key")
        if self.ca is not None and not self.verify:
            raise Mistake("with `verify: off` nothing is checked against `ca`; remove one of them", "verify")
        if self.files:
            self._from_files()
        return self


def _new_context(side: ssl._SSLMethod, ciphers: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    if ciphers is not None:
        context.set_ciphers(ciphers)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if side == ssl.PROTOCOL_TLS_SERVER:  # An upstream may renegotiate, as to ask for a certificate.
        context.options |= ssl.OP_NO_RENEGOTIATION
    # Whatever the file lists is trusted, a root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _load_authorities(context: ssl.SSLContext, path: Path, key: str) -> None:
    _require_readable(path, key)
    try:
        context.load_verify_locations(path)
    except OSError:
        raise Mistake("expected whole PEM certificates (-----BEGIN CERTIFICATE-----)", key) from None


def _load_pair(context: ssl.SSLContext, cert: Path, key: Path | None) -> None:
    at = "cert" if key is None else "key"

    def refuse_to_prompt() -> NoReturn:
        raise Mistake("the private key is encrypted; decrypt it with `openssl pkey`", at)

    # OpenSSL does not say which of the two files it failed on, so the certificate is first read alone.
    _load_authorities(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), cert, "cert")
    _require_readable(key or cert, at)
    try:
        context.load_cert_chain(cert, key, refuse_to_prompt)
    except OSError as error:
        reason = getattr(error, "reason", None) or ""
        if reason.endswith(("MISMATCH", "NO_CERTIFICATE_ASSIGNED")):
            raise Mistake("the private key does not belong to the first certificate in `cert`", at) from None
        if reason.endswith(("TOO_SMALL", "TOO_WEAK")):
            raise Mistake("the certificate's key or signature is too weak; issue a new one", "cert") from None
        mend = "; name its file in `key`" if key is None else " (-----BEGIN PRIVATE KEY-----)"
        raise Mistake(f"the file holds no whole PEM private key{mend}", at) from None


def _require_readable(path: Path, key: str) -> None:
    try:
        if path.exists() and not path.is_file():
            raise Mistake("expected a file", key)
        path.open("rb").close()
    except OSError as error:
        raise Mistake(f"cannot read the file: {error.strerror}", key) from None
