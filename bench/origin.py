"""An nginx origin, which answers faster than any proxy in front of it can ask."""

from bench.certificates import Certificate
from bench.lab import LOAD_CORE, Lab
from bench.peers import nginx

# The size of the answer at each path. /upload reads the request's whole body first.
SIZES = {"/small": 2**10, "/upload": 2**10, "/chunked": 2**14, "/large": 2**20, "/huge": 2**30}


def start_origin(lab: Lab, certificate: Certificate | None = None, http2: bool = False) -> int:
    """Returns its port, which speaks TLS if there is a certificate."""
    port = lab.port()
    for path in ("/chunked", "/large", "/huge"):
        with (lab.folder / path[1:]).open("wb") as file:
            file.truncate(SIZES[path])
    listen = nginx.listen(port, certificate)
    if http2:
        listen = listen.replace(";", " http2;", 1)
    server = f"""
        default_type application/json;
        sendfile on;
        open_file_cache max=8;
        client_body_buffer_size 2m;
        server {{
            {listen}
            root {lab.folder};
            add_header Cache-Control max-age=60;
            location / {{ return 200 '{"x" * SIZES["/small"]}'; }}
            location = /public {{
                add_header Cache-Control "public, max-age=60";
                add_header Vary Accept-Encoding;
                return 200 '{"x" * SIZES["/small"]}';
            }}
            # No two answers have the same headers.
            location = /tagged {{ add_header ETag '"$request_id"'; return 200 '{"x" * SIZES["/small"]}'; }}
            location = /large {{ }}
            location = /huge {{ }}
            # A filter makes the length unknown.
            location = /chunked {{ ssi on; ssi_types *; }}
            # `return` would answer before the body has come, but a mirror waits for it.
            location = /upload {{ mirror /nothing; empty_gif; error_page 405 = /small; }}
            location = /nothing {{ return 204; }}
        }}"""
    lab.start(f"origin-{port}", nginx.serve(lab, f"origin-{port}", server), port, LOAD_CORE)
    return port
