"""Which properties each Resilience4j instance has, with those of the configs that it inherits."""

from proxy.importer.draft import DEFAULT
from proxy.importer.spring import Key
from proxy.importer.values import Block, Source

_NO_EFFECT_ON_CALLS = (
    "allowHealthIndicatorToFail",
    "eventConsumerBufferSize",
    "ignoreClassBindingExceptions",
    "registerHealthIndicator",
    "subscribeForEvents",
    "writableStackTraceEnabled",
)
_LONGEST_CHAIN = 32


class Module:
    """One of `circuitbreaker`, `retry` and the rest."""

    def __init__(self, source: Source, name: str) -> None:
        self._source = source
        self._is_breaker = name == "circuitbreaker"
        self.configs = source.groups("resilience4j", name, "configs")
        self.instances: dict[str, dict[str, Key]] = {}
        for section in ("limiters", "backends", "instances"):  # The first two are older names.
            for instance, keys in source.groups("resilience4j", name, section).items():
                self.instances[instance] = self.instances.get(instance, {}) | keys
        if DEFAULT in self.configs:
            self.instances.setdefault(DEFAULT, {})  # Stands for the names that only the code has.
        source.read.update(key for key in source.properties if key[:3] == ("resilience4j", name, "metrics"))

    def layers(self, instance: str) -> list[dict[str, Key]]:
        """The instance's own properties, then each config's that it inherits, the nearest first."""
        layers = [self.instances[instance]]
        seen: list[str] = []
        while True:
            block = Block(self._source, layers[-1:], [])
            written = block.find("baseConfig")
            base = block.text("baseConfig") if written else self._implied_base(instance, seen)
            if written and (base not in self.configs or base in seen or len(seen) == _LONGEST_CHAIN):
                fault = "leads round in a circle" if base in self.configs else "names nothing under `configs`"
                self._source.errors.add(written.finding(f"{fault}, so Spring would not start"))
                return layers
            if base not in self.configs or base in seen:
                return layers
            layers.append(self.configs[base])
            seen.append(base)
            if not written and self._is_breaker and base == instance != DEFAULT:
                return layers  # A config that is found by the instance's name stands alone.

    def _implied_base(self, instance: str, seen: list[str]) -> str | None:
        if not self._is_breaker:
            return DEFAULT
        # A breaker's named config does not inherit `default`, though its instances do.
        return None if seen else instance if instance in self.configs else DEFAULT

    def block(self, instance: str, notes: list[str]) -> Block | None:
        if instance not in self.instances:
            return None
        block = Block(self._source, self.layers(instance), notes)
        block.ignore(*_NO_EFFECT_ON_CALLS)
        return block

    def backoff_block(self, instance: str, wait: str, notes: list[str]) -> Block:
        """Backoff flags act only beside the wait that they change. A retry's may also be inherited."""
        layers = self.layers(instance)
        at = next(
            (at for at, layer in enumerate(layers) if Block(self._source, [layer], []).find(wait)),
            len(layers),
        )
        return Block(self._source, layers[at : at + 1] if self._is_breaker else layers[at:], notes)
