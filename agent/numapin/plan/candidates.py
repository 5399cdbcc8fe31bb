"""A scheduler's first phase: amounts and traits alone, as Placement would judge them.

A query asks for no more than any placement needs, so it never rules out a host that fits.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numapin.model.flavor import flavor_of
from numapin.model.quantity import MI, counted
from numapin.model.request import Request
from numapin.plan.providers import OTHER_DEVICE, VF, Provider, memory_class, pool_trait

MAX_STEPS = 2000


class Group(NamedTuple):
    """What must come from one provider."""

    resources: Mapping[str, int]
    trait: str | None = None

    def __str__(self) -> str:
        return ",".join(f"{resource}:{amount}" for resource, amount in self.resources.items())


class Query(NamedTuple):
    groups: Sequence[Group]
    totals: Mapping[str, int]  # what may be spread over providers, which Placement cannot say
    traits: Mapping[str, bool]  # of the host: required, or forbidden
    isolate: bool  # no two groups share a provider

    def text(self) -> str | None:
        """For GET /allocation_candidates."""
        if self.totals or not self.groups:
            return None
        parts = []
        for number, group in enumerate(self.groups, 1):
            parts.append(f"resources{number}={group}")
            parts += [f"required{number}={group.trait}"] * bool(group.trait)
        if traits := ",".join("!" * (not on) + trait for trait, on in self.traits.items()):
            parts.append(f"root_required={traits}")
        return "&".join([*parts, f"group_policy={'isolate' if self.isolate else 'none'}"])


def _nonzero(amounts: Mapping[str, int]) -> dict[str, int]:
    return {resource: amount for resource, amount in amounts.items() if amount}


def _cells(request: Request) -> Iterator[Group]:
    flavor = flavor_of(request)
    page = 0 if flavor.page == "small" else flavor.page
    for index, (vcpus, dedicated, size) in enumerate(flavor.cells):
        emulator = flavor.emulator == "isolate" and not index
        amounts = {"PCPU": len(dedicated) + emulator, "VCPU": len(vcpus - dedicated)}
        if isinstance(page, int):  # Placement has no "or" for large and any
            amounts[memory_class(page)] = size // (page or MI)
        yield Group(_nonzero(amounts))


def query_for(request: Request) -> Query:
    """A pod's amounts depend on each host's settings, so they are left to the filter."""
    traits = {k[6:]: v == "required" for k, v in request.spec.items() if k.startswith("trait:")}
    devices = [
        Group({resource: 1}, pool_trait(name))
        for resource, counts in ((VF, request.vfs), (OTHER_DEVICE, request.devices))
        for name, count in counts.items()
        for _ in range(count)
    ]
    if request.is_guest:
        return Query([*_cells(request), *devices], {}, traits, isolate=len(devices) < 2)
    exclusive = request.cpu_policy != "none" and not request.millicpus % 1000
    amounts = {"PCPU" if exclusive else "VCPU": -(-request.millicpus // 1000)}
    for page, size in ((0, request.memory_bytes), *request.hugepages.items()):
        amounts[memory_class(page)] = size // (page or MI)
    if request.policy == "single-numa-node" and any(amounts.values()):
        return Query([Group(_nonzero(amounts)), *devices], {}, traits, isolate=False)
    return Query(devices, _nonzero(amounts), traits, isolate=False)


class Candidates:
    def __init__(self, providers: Sequence[Provider], query: Query) -> None:
        self.providers, self.query, self.steps = providers, query, 0
        self.free = [
            Counter({resource: s.capacity - s.used for resource, s in provider.resources.items()})
            for provider in providers
        ]

    def _holds(self, at: int, group: Group) -> bool:
        return group.trait in (None, *self.providers[at].traits) and all(
            self.free[at][resource] >= amount for resource, amount in group.resources.items()
        )

    def choices(self, chosen: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
        """A provider for each group. Alike groups come in one order only."""
        groups, index = self.query.groups, len(chosen)
        if index == len(groups):
            yield chosen
            return
        group = groups[index]
        for at in range(chosen[-1] if index and group == groups[index - 1] else 0, len(self.free)):
            if self.steps > MAX_STEPS:
                return
            if self._holds(at, group) and not (self.query.isolate and at in chosen):
                self.steps += 1
                self.free[at].subtract(group.resources)
                yield from self.choices((*chosen, at))
                self.free[at].update(group.resources)

    def lack(self) -> str | None:
        """Why the host is no candidate. Where the search gives up, the filter decides."""
        query, everywhere = self.query, range(len(self.free))
        for trait, required in query.traits.items():
            if (trait in self.providers[0].traits) != required:
                return f"it {'lacks the' if required else 'has the forbidden'} trait {trait}"
        sums = Counter({(resource, ""): amount for resource, amount in query.totals.items()})
        for group in query.groups:
            sums.update(
                {(resource, group.trait or ""): n for resource, n in group.resources.items()}
            )
        for (resource, trait), amount in sums.items():
            having = (at for at in everywhere if not trait or trait in self.providers[at].traits)
            if (left := sum(self.free[at][resource] for at in having)) < amount:
                return f"it has {left} {resource}{f' of {trait}' * bool(trait)} free, not {amount}"
        if (
            len(query.groups) > 200
            or next(self.choices(), None) is not None
            or self.steps > MAX_STEPS
        ):
            return None
        first = query.groups[0]
        holding = counted(sum(self._holds(at, first) for at in everywhere), "provider")
        return f"its free amounts are too scattered: {holding} could hold {first}"
