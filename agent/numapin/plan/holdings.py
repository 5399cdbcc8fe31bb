"""What workloads hold, in a list that stays short however many of them share CPUs."""

from collections import Counter
from collections.abc import Collection, Hashable

from numapin.model.idset import IdSet
from numapin.model.placement import Holding, MemoryGrant
from numapin.model.quantity import counted

MAX_NAMED = 64  # of those with no CPU or device to themselves. A refusal sums up the rest


class Holdings:
    def __init__(self) -> None:
        self.named: dict[Hashable, Holding] = {}
        self._summed: dict[Hashable, Holding] = {}
        self._memory: Counter[tuple[int, int]] = Counter()
        self._shares: Counter[IdSet] = Counter()

    def copy(self) -> "Holdings":
        other = Holdings()
        other.named, other._summed = dict(self.named), dict(self._summed)
        other._memory, other._shares = self._memory.copy(), self._shares.copy()
        return other

    def _count(self, holding: Holding, sign: int) -> None:
        for node, page, size in holding.memory:
            self._memory[node, page] += sign * size
        for share in holding.shares:
            self._shares[share] += sign

    def add(self, key: Hashable, holding: Holding) -> None:
        if holding.cpus or holding.devices or len(self.named) < MAX_NAMED:
            self.named[key] = holding
        else:
            self._summed[key] = holding
            self._count(holding, 1)

    def pop(self, key: Hashable) -> Holding | None:
        if (holding := self._summed.pop(key, None)) is None:
            return self.named.pop(key, None)
        self._count(holding, -1)
        return holding

    def listed(self, by_name: Collection[str] = ()) -> list[Holding]:
        """Those `by_name` can be found in it, even if they are part of the sum."""
        if not self._summed:
            return list(self.named.values())
        rest = Holding(
            counted(len(self._summed), "other shared workload"),
            memory=tuple(MemoryGrant(*key, size) for key, size in self._memory.items() if size),
            shares=tuple(+self._shares),
        )
        wanted = (h for h in self._summed.values() if h.holder in by_name) if by_name else ()
        return [*self.named.values(), rest, *(h._replace(memory=()) for h in wanted)]
