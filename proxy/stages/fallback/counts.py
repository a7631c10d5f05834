"""What a route's cache and queue have done, in plain integers for the metrics to read."""


class Counts:
    def __init__(self) -> None:
        self.lookups = dict.fromkeys(("hit", "miss", "error"), 0)
        self.kept_shared = self.kept_per_caller = self.not_kept = 0
        self.writes = dict.fromkeys(("accepted", "full", "too_large", "too_fast", "error"), 0)
        self.deliveries = dict.fromkeys(("delivered", "failed", "dead"), 0)
        self.out_of_order = 0
