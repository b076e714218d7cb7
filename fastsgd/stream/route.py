"""The choice of route, for one machine and a cluster alike. It reads nothing."""

from dataclasses import dataclass

from fastsgd.stream.plan import Route

_FEWEST_BLOCKS = 4  # that can be streamed in a shuffled order


@dataclass(frozen=True)
class Demands:
    """What the run asks of its feed."""

    cache: bool | None
    shuffle: bool
    seed: int
    epochs: int  # expected
    resumed: Route | None = None  # the route of the run that this one goes on from
    finishes: bool = False  # whether passes that need no order follow, until the model is near the best

    @property
    def needs_cache(self) -> bool:
        return bool(self.cache) or self.resumed == "cache"

    @property
    def allows_cache(self) -> bool:
        return self.cache is not False and self.resumed != "direct"


@dataclass(frozen=True)
class Facts:
    """What is known of the data and the machine so far."""

    size: float | None  # of the encoded rows; None where only reading them would tell
    room: int  # for rows in memory; 0 on a cluster, where a task may run on any worker
    blocks: int
    addressable: bool
    once: bool  # whether reading spends the source
    has_disk: bool  # whether there is a folder for the cache, with room
    has_text: bool = False  # which takes several times as long to hash as to read from the cache
    mixed: bool | None = None  # whether the stored order serves; None until the labels are read


def choose_route(demands: Demands, facts: Facts) -> Route:
    """Memory for data of unknown size, and direct for data of unknown order, stand until a pass tells more."""
    if demands.needs_cache:
        return "cache"
    if facts.room and (facts.size is None or (facts.size <= facts.room and demands.resumed != "direct")):
        return "memory"
    can_cache = demands.allows_cache and (facts.has_disk or facts.once)
    costly = facts.size is None or demands.epochs > 1
    if facts.size is not None and facts.addressable:
        return (
            "cache" if can_cache and costly and facts.has_text and demands.resumed != "blocks" else "blocks"
        )
    unmixed = facts.blocks < _FEWEST_BLOCKS or facts.mixed is False
    return "cache" if can_cache and (costly or unmixed) else "direct"
