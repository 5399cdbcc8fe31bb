"""What workloads hold, in a list that stays short however many of them share CPUs."""

from collections import Counter
from collections.abc import Hashable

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

    def listed(self) -> list[Holding]:
        if not self._summed:
            return list(self.named.values())
        rest = Holding(
            counted(len(self._summed), "other shared workload"),
            memory=tuple(MemoryGrant(*key, size) for key, size in self._memory.items() if size),
            shares=tuple(+self._shares),
        )
        return [*self.named.values(), rest]
