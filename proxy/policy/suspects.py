"""What the calls of a run of failures have in common, such as a URL, a method or a tenant's header.

While they all share something, it may be all that is wrong, so a call that differs in it is let through.
If that call fails too, its traits join the others. A trait that has had many values explains nothing.
"""

from typing import Final

from proxy.messages import Caller, Request

_FEW: Final = 4
_MOST_PARTS: Final = 32  # Of a path, of a query, and of the headers.

Traits = dict[bytes, int]  # Values are hashed, since they may be large or secret.


def traits_of(request: Request, caller: Caller) -> Traits:
    path, _, query = request.target.partition(b"?")
    traits = {b"/%d" % at: hash(segment) for at, segment in enumerate(path.split(b"/", _MOST_PARTS))}
    for parameter in query.split(b"&", _MOST_PARTS):
        traits[b"?" + parameter.partition(b"=")[0]] = hash(parameter)
    for line in request.headers.raw.split(b"\r", _MOST_PARTS):
        traits[line.partition(b":")[0]] = hash(line)
    traits[b"shape"] = hash(frozenset(traits))
    traits[b"method"] = hash(request.method)
    traits[b"host"] = hash(request.host)
    traits[b"caller"] = hash(caller.identity or caller.address)
    traits[b"body"] = hash(request.body) if isinstance(request.body, bytes) else 0
    return traits


class Suspects:
    def __init__(self, first: Traits) -> None:
        self._values: dict[bytes, set[int]] = {name: {value} for name, value in first.items()}

    def add(self, traits: Traits) -> None:
        for name, values in list(self._values.items()):
            values.add(traits.get(name, 0))
            if len(values) > _FEW:
                del self._values[name]

    def include(self, traits: Traits) -> bool:
        return all(traits.get(name, 0) in values for name, values in self._values.items())
