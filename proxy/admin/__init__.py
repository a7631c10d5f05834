"""The admin port.

It needs little of what these packages offer. The rest, above all aiohttp's client with its two copies of the
system's certificates, would take 7 MiB. So the lists of names that they export are imported lazily (PEP 810),
and each name loads when it is first used. No other import, in them or elsewhere, is deferred by this.
"""

import importlib
import sys

_mode = sys.get_lazy_imports()
sys.set_lazy_imports("all")
try:
    for _package in ("aiohttp", "aiohttp.web", "prometheus_client"):
        importlib.import_module(_package)
finally:
    sys.set_lazy_imports(_mode)
