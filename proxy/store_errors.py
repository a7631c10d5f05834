"""How the cache and the queue report trouble."""


class StoreError(Exception):
    """A store cannot do what was asked. The message is one line for the operator, and holds no secret."""


class QueueFull(StoreError):
    """The stored writes have reached `stores.queue.max_size`, or their disk has no more room."""
