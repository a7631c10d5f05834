"""Peers that have only an older cipher."""

import ssl

import pytest
import trustme

from proxy.config.errors import PolicyError
from proxy.config.loader import parse_policy
from support.network import upstream_policy
from support.pki import secure_wire

OLD = "AES128-SHA"


def only_old(context):
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(OLD)
    return context


@pytest.mark.parametrize(("more", "status"), [("", 502), ("ciphers: DEFAULT", 200), (f"ciphers: {OLD}", 200)])
async def test_an_old_upstream(origin_at, proxy_to, ca, more, status):
    origin = await origin_at(tls=only_old(ca.server(key_type=trustme.KeyType.RSA)))
    running = await proxy_to(f"endpoints: '{origin.url}', tls: {{ca: ca.pem, {more}}}", "retry: off")
    answer = await running.call()
    assert answer.status == status
    assert status == 200 or "`tls.ciphers`" in answer.json()["detail"]


async def test_an_old_caller(raw_origin, proxy, ca):
    pair, origin = ca.write("listener", key_type=trustme.KeyType.RSA), await raw_origin()
    strict, lenient = [
        await proxy(origin, top=f"listen: {{address: '127.0.0.1:0', tls: {{{pair}, {more}}}}}")
        for more in ("", f"ciphers: 'ECDHE+AESGCM:{OLD}'")
    ]
    assert (await (await secure_wire(lenient, only_old(ca.client()))).call()).status == 200
    with pytest.raises(ssl.SSLError):
        await secure_wire(strict, only_old(ca.client()))


@pytest.mark.parametrize("ciphers", ["NO-SUCH", "TLS_AES_128_GCM_SHA256", '"a\\0"'])
def test_a_list_that_names_no_cipher_is_an_error(ciphers):
    with pytest.raises(PolicyError, match=r"tls\.ciphers"):
        parse_policy(upstream_policy(f"endpoints: 'https://127.0.0.1:1', tls: {{ciphers: {ciphers}}}"))
