"""The smallest changes that would make a refused request fit. Each is tried before it is said."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from numapin.model import flavor
from numapin.model.errors import BadInput
from numapin.model.idset import IdSet
from numapin.model.placement import Holding, Placement
from numapin.model.quantity import MI, exact_bytes
from numapin.model.request import FULL_CORES, PCI_POLICY, POLICIES, Request
from numapin.plan.planner import Planner
from numapin.plan.refusal import spoken
from numapin.plan.supply import Demand, Miss
from numapin.plan.together import place_together

MAX_TRIES = 24  # for each kind of change
AMOUNTS = ("millicpus", "memory_bytes", "hugepages")

Attempt = Callable[[Request], Placement | None]


def _with_amount(miss: Miss, request: Request, demand: Demand, amount: int) -> Request:
    if demand.kind == "cpus":
        return request._replace(millicpus=amount * 1000)
    if demand.page_bytes:
        return request._replace(hugepages={**request.hugepages, demand.page_bytes: amount})
    if demand.kind == "memory":
        return request._replace(memory_bytes=amount)
    inventory = miss.supply.inventory
    if demand.kind == "near":
        others = (
            w for w in request.near if miss.supply.near_demand(w, miss.terms).label != demand.label
        )
        return request._replace(near=tuple(others))
    counts = {stock.name: count for stock, count in inventory.stocks_for(request)}
    counts[demand.label] = amount
    return request._replace(devices={}, vfs={name: n for name, n in counts.items() if n})


def _smaller(demand: Demand) -> list[int]:
    """Amounts at which the answer can change, largest first."""
    free, request = demand.amount.free, demand.amount.request
    step = demand.page_bytes or (MI if demand.kind == "memory" else 1)
    amounts = {*free, *accumulate(sorted(free, reverse=True))}
    if demand.kind != "memory":
        amounts |= set(range(max(request - 8, 0), request))
    least = 0 if demand.kind == "near" else 1
    rounded = {amount // step * step for amount in amounts}
    return sorted((amount for amount in rounded if least <= amount < request), reverse=True)


def _wording(demand: Demand, amount: int) -> str:
    if demand.kind == "near":
        return f"no nearness to {demand.label}"
    if demand.label == "memory":
        return f"{exact_bytes(amount)} of memory"
    return spoken(demand, amount)


def _ask_for_less(miss: Miss, attempt: Attempt) -> Iterator[str]:
    found = False
    for demand in miss.demands:
        amounts = _smaller(demand)
        for amount in amounts[: MAX_TRIES // 2] + amounts[MAX_TRIES // 2 :][-MAX_TRIES // 2 :]:
            if attempt(_with_amount(miss, miss.request, demand, amount)):
                found = True
                yield f"ask for {_wording(demand, amount)}"
                break
    if found:
        return

    # No one change is enough: shrink everything to what some node has.
    def share(at: int) -> float:
        return min(d.amount.free[at] / (d.amount.request or 1) for d in miss.demands)

    at = max(range(len(miss.supply.machine.nodes)), key=share)
    request, changes = miss.request, []
    for demand in miss.demands:
        if demand.amount.free[at] < demand.amount.request:
            amount = next((a for a in _smaller(demand) if a <= demand.amount.free[at]), 0)
            request = _with_amount(miss, request, demand, amount)
            changes.append(_wording(demand, amount))
    if changes and share(at) and attempt(request):
        yield f"ask for {' and '.join(changes)}"


def _relax(miss: Miss, request: Request, attempt: Attempt) -> Iterator[str]:
    terms = miss.terms
    if FULL_CORES in terms.options:
        options = {**request.options, FULL_CORES: False}
        if attempt(request._replace(options=options)):
            yield f"allow part of a core: --option {FULL_CORES}=false"
    if terms.rule == "kubelet" and attempt(request._replace(rule="nested")):
        yield "let the node sets nest: --rule nested"
    legacy = request._replace(spec={**request.spec, PCI_POLICY: "legacy"})
    if not terms.admit_unknown and attempt(legacy):
        yield (
            "give the device's node in a pool of the config, or accept not knowing: "
            "--spec hw:pci_numa_affinity_policy=legacy"
        )
    for policy in (
        POLICIES[POLICIES.index(terms.policy) - 1 : 0 : -1] if terms.policy != "none" else ()
    ):
        if attempt(request._replace(policy=policy)):
            yield f"relax the policy: --policy {policy}"
            break


def _other_specs(miss: Miss, attempt: Attempt) -> Iterator[str]:
    """For a guest: one key at a time, with the values that give up least first."""
    request, spec = miss.request, miss.request.spec
    cells, nodes = int(spec.get(flavor.NODES, 1)), len(miss.supply.machine.nodes)
    counts = sorted(range(1, min(nodes, flavor.MAX_CELLS) + 1), key=lambda n: abs(n - cells))
    for key, values in (
        (flavor.NODES, map(str, counts[:MAX_TRIES])),
        (PCI_POLICY, ("socket", "legacy", "preferred") if request.is_tied else ()),
        (flavor.THREAD_POLICY, ("prefer",) if flavor.THREAD_POLICY in spec else ()),
        (flavor.EMULATOR_POLICY, ("share",) if flavor.EMULATOR_POLICY in spec else ()),
        (flavor.PAGE_SIZE, ("large", "any")),
    ):
        for value in values:
            with suppress(BadInput):
                if attempt(request._replace(spec={**spec, key: value})):
                    yield f"ask for --spec {key}={value}"
                    break


def _in_pod(pod: Request, container: Request) -> Request:
    """The pod, with one container's amounts changed."""
    amounts = {field: getattr(container, field) for field in AMOUNTS}
    amounts["devices"] = {**container.devices, **container.vfs}
    parts = (one._replace(**amounts) if one.name == container.name else one for one in pod.parts)
    return pod._replace(containers=tuple(parts), near=container.near)


def other_requests(miss: Miss, request: Request, attempt: Attempt) -> list[str]:
    """`miss` is about `request` itself, or about the container of it that did not fit."""
    if request.is_guest:
        return list(_other_specs(miss, attempt))
    if miss.request.name != request.name:
        less = _ask_for_less(miss, lambda container: attempt(_in_pod(request, container)))
        less = (f"{text} in container {miss.request.name}" for text in less)
    elif request.containers:
        less = _ask_for_less(miss, attempt)
    else:  # whole CPUs in place of a fraction become exclusive
        less = _ask_for_less(miss, lambda smaller: attempt(smaller.classified()))
    return [*less, *_relax(miss, request, attempt)]


class Holder(NamedTuple):
    request: Request
    holding: Holding
    is_declared: bool  # so its grant outlasts a release, and it cannot be made to move


def making_room(
    planner: Planner,
    request: Request,
    holdings: Sequence[Holding],
    holders: Sequence[Holder],
    waiting: Sequence[Request],
) -> list[str]:
    """One workload to move or give up. Declared ones that are `waiting` get its room first."""

    def size(holder: Holder) -> tuple[int, int, int]:
        held = holder.holding
        return len(held.devices), len(held.cpus), sum(m.size_bytes for m in held.memory)

    if not holders or not planner.attempt(request, [h for h in holdings if not h.ours]):
        return []
    by_size, to_give_up = sorted(holders, key=size), []
    waiting = [other for other in waiting if other.name != request.name]
    for holder in by_size[:MAX_TRIES] + by_size[MAX_TRIES:][-MAX_TRIES:]:
        name, rest = holder.request.name, [h for h in holdings if h is not holder.holding]
        rest += [found.holding() for found in place_together(planner, waiting, rest).values()]
        if not (placement := planner.attempt(request, rest)):
            continue
        if holder.is_declared:
            to_give_up.append(f"take {name} out of workloads.d, and stop {holder.request.unit}")
            continue
        to_give_up.append(f"move {name} off this host, or release it")
        with suppress(BadInput):  # a device that it names has gone
            if there := planner.attempt(holder.request, [*rest, placement.holding()]):
                nodes = planner.machine.nodes_of(there.cpus)
                return [f"move {name}: placed after this one, it fits {nodes.named('node')}"]
    return to_give_up[:1]


def undraining(planner: Planner, request: Request, holdings: Sequence[Holding]) -> Iterator[str]:
    for node in IdSet.union(holding.drained for holding in holdings):
        opened = [one._replace(drained=one.drained - IdSet.of([node])) for one in holdings]
        if planner.attempt(request, opened):
            yield f"numapin drain {node} --undo"
            return
