"""Compiles the path of a call with mypyc. The same source runs uncompiled, only slower.

An editable install stays uncompiled, and so does a build with SIDEFUSE_PURE=1 or with no C compiler.
"""

import os
import sys

from setuptools import setup

COMPILED = """
    timing capacity/admission capacity/descriptors capacity/lag capacity/turns
    messages/allowance
    messages/bodies messages/call messages/grpc messages/headers messages/outcomes messages/paths
    messages/dates messages/dot_segments messages/problem messages/request messages/verdict
    policy/balancing policy/breaker policy/budget policy/histogram policy/outage policy/rate
    policy/latency policy/suspects policy/trip policy/windows
    http/attempts http/callers http/channel http/client http/connection http/encode http/framing http/frontend
    http/heads http/idle_callers http/listener http/pipe http/server http/serving http/socket_options http/tls
    http/mending http/upgrades http/websocket http/write_batch http/v2/closed_streams
    messages/logins upstream/logins
    http/v2/client http/v2/client_stream http/v2/fields http/v2/floods http/v2/frames http/v2/hpack_decoder
    http/v2/sending http/v2/server http/v2/server_stream http/v2/session http/v2/stream
    upstream/client upstream/endpoint upstream/group upstream/multiplex upstream/pool upstream/sweeper
    cache/store cache/memory cache/layouts cache/responses cache/terms
    stages/breaker stages/concurrency stages/forward stages/grpc stages/headers stages/hedge
    stages/judge stages/locations
    stages/intake stages/meter stages/permits stages/rate_limit stages/retry stages/rewrite stages/state
    stages/timeout stages/admit
    stages/fallback/chain cache/step queue/direct_writes
    queue/order queue/resources queue/step cache/keys
    stages/fallback/static
    routing/router
""".split()  # noqa: SIM905


def extensions():
    if os.environ.get("SIDEFUSE_PURE") or not {"bdist_wheel", "build_ext"} & set(sys.argv):
        return []
    from mypyc.build import mypycify

    # The build has none of the libraries installed, so to the compiler their types are `Any`.
    flags = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-site-packages"]
    modules = mypycify(
        [*flags, *(f"proxy/{name}.py" for name in COMPILED)],
        opt_level="2",
        debug_level="0",
        group_name="sidefuse",
    )
    for module in modules:
        module.optional = True
    return modules


setup(ext_modules=extensions())
