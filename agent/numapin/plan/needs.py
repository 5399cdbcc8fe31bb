"""What a host must have from its boot on, for a set of workloads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numapin.model.errors import BadInput
from numapin.model.idset import IdSet
from numapin.model.machine import PagePool
from numapin.model.placement import ORDINARY, Holding, MemoryGrant, Placement, Refusal
from numapin.model.quantity import MI, format_bytes
from numapin.model.request import Request
from numapin.plan.planner import Planner
from numapin.plan.together import place_together

LEAST_LEFT_BYTES = 512 * MI  # of each node, so that the kernel can boot and run on it


class Needs(NamedTuple):
    cpus: IdSet  # that are exclusive
    pages: Mapping[tuple[int, int], int]  # how many, by page size and node
    vfio: bool
    refusals: Sequence[Refusal]


def _with_any_pools(planner: Planner, requests: Sequence[Request]) -> Planner:
    """Each size that is asked for may have all the pages that fit on a node beside the rest."""
    machine, sizes = planner.machine, {size for one in requests for size in one.hugepages}
    nodes = [
        n._replace(hugepages=dict.fromkeys(n.hugepages, PagePool(0, 0))) for n in machine.nodes
    ]
    roomy = Planner(
        machine._replace(nodes=tuple(nodes)), planner.config._replace(grow_hugepages={})
    )
    ordinary = roomy.inventory.memory[ORDINARY]
    memory = dict(roomy.inventory.memory)
    for size in sizes & memory.keys():
        most = (
            min(left, node.memory_bytes - LEAST_LEFT_BYTES)
            for left, node in zip(ordinary, nodes, strict=True)
        )
        memory[size] = [max(amount, 0) // size * size for amount in most]
    roomy.inventory.memory = memory
    return roomy


def _as_one_pool(request: Request) -> Request:
    """Its hugepages are taken from ordinary memory, so they count there too."""
    return request._replace(memory_bytes=request.memory_bytes + sum(request.hugepages.values()))


def _also_ordinary(holding: Holding) -> Holding:
    more = (MemoryGrant(node, ORDINARY, size) for node, page, size in holding.memory if page)
    return holding._replace(memory=(*holding.memory, *more))


def _refusal(planner: Planner, request: Request, holdings: Sequence[Holding]) -> Refusal:
    if unknown := request.hugepages.keys() - planner.inventory.memory.keys():
        return Refusal(request.name, f"this machine has no pages of {format_bytes(min(unknown))}")
    try:
        answer = planner.place(request, holdings)
    except BadInput as error:
        return Refusal(request.name, error.sentence)
    return (
        answer if isinstance(answer, Refusal) else Refusal(request.name, "not all of its count fit")
    )


def needs_of(
    planner: Planner,
    requests: Sequence[Request],
    granted: Mapping[str, Placement],
    others: Sequence[Holding],
) -> Needs:
    """Those that are `granted` stay where they are. `others` is all else that is held."""
    roomy, new = (
        _with_any_pools(planner, requests),
        [_as_one_pool(r) for r in requests if r.name not in granted],
    )
    held = [_also_ordinary(one) for one in (*others, *(p.holding() for p in granted.values()))]
    placed = place_together(roomy, new, held)
    held += (placement.holding() for placement in placed.values())
    refusals = [_refusal(roomy, request, held) for request in new if request.name not in placed]
    placements, pages = [*granted.values(), *placed.values()], Counter[tuple[int, int]]()
    for node, page, size in (grant for one in placements for grant in one.hugepages):
        pages[page, node] += size // page
    for node, page, size in (grant for holding in others for grant in holding.memory):
        if (page, node) in pages:
            pages[page, node] += size // page
    for node in {on for _, on in pages}:
        size = sum(page * count for (page, on), count in pages.items() if on == node)
        if size > planner.machine.node(node).memory_bytes - LEAST_LEFT_BYTES:
            refusals.append(
                Refusal(
                    f"node {node}", f"{format_bytes(size)} of hugepages would leave it too little"
                )
            )
            pages = Counter({key: count for key, count in pages.items() if key[1] != node})
    bound = {pool.name for pool in planner.config.pools if pool.bind}
    return Needs(
        IdSet.union(one.held for one in placements),
        dict(sorted(pages.items())),
        any(device.pool in bound for one in placements for device in one.devices),
        refusals,
    )
