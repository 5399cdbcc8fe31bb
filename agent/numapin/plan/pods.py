"""Places a pod, container by container or as a whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Holding, MemoryGrant, Placement
from numapin.model.request import Request
from numapin.plan.grant import choose_cpus, cpu_weight, with_quota
from numapin.plan.inventory import Inventory
from numapin.plan.single import place_single
from numapin.plan.supply import Miss, Supply, Unfit, terms_for

K = TypeVar("K")


def _peak(parts: Iterable[tuple[Request, Mapping[K, int]]]) -> dict[K, int]:
    """The most in use at once. An init container runs beside the sidecars started before it."""
    running: dict[K, int] = {}
    peak: dict[K, int] = {}
    for container, amounts in parts:
        for key, amount in amounts.items():
            now = running.get(key, 0) + amount
            peak[key] = max(peak.get(key, 0), now)
            if container.role != "init":
                running[key] = now
    return peak


def _peak_of(containers: Sequence[Request], amount: Callable[[Request], int]) -> int:
    return _peak((container, {0: amount(container)}) for container in containers).get(0, 0)


def _containers(pod: Request) -> list[Request]:
    """Each with its own amounts and the pod's settings."""
    amounts = "name millicpus limit_millicpus memory_bytes hugepages devices role".split()
    return [
        pod._replace(containers=(), **{field: getattr(container, field) for field in amounts})
        for container in pod.containers
    ]


def _as_whole(inventory: Inventory, pod: Request) -> Request:
    containers = _containers(pod)
    pinned = [c for c in containers if terms_for(c, inventory.config).exclusive]
    limited = all(container.limit_millicpus for container in containers)
    return pod._replace(
        containers=(),
        qos="Guaranteed" if pinned else "Burstable",  # halves that add up to a CPU stay shared
        millicpus=_peak_of(pinned or containers, lambda c: c.millicpus),
        limit_millicpus=_peak_of(containers, lambda c: c.limit_millicpus) if limited else 0,
        memory_bytes=_peak_of(containers, lambda c: c.memory_bytes),
        hugepages=_peak((c, c.hugepages) for c in containers),
        devices=_peak((c, c.devices) for c in containers),
    )


def nodes_for_pod(
    inventory: Inventory, request: Request, pod_millicpus: int, holdings: Sequence[Holding]
) -> tuple[int, ...]:
    """Under pod scope: nodes with room for as many of the pod's CPUs as any have.

    A runtime tells us one container's CPUs and the pod's sum, but not how much of that sum is
    exclusive. So that a plan from the manifest chooses the same nodes, it too starts at the sum.
    """
    least = request.millicpus // 1000 if terms_for(request, inventory.config).exclusive else 0
    most = min(pod_millicpus // 1000, len(inventory.grantable))
    roomier = (
        request._replace(millicpus=count * 1000, qos="Guaranteed")
        for count in range(most, least, -1)
    )
    for trial in (*roomier, request):
        if isinstance(found := place_single(inventory, trial, holdings), Placement):
            memory_nodes = IdSet.of(grant.node for grant in found.memory)
            return tuple(inventory.machine.nodes_of(found.cpus) | memory_nodes)
    return ()


def _pod_scope(inventory: Inventory, pod: Request, holdings: Sequence[Holding]) -> Placement | Miss:
    whole = _as_whole(inventory, pod)
    all_millicpus = _peak_of(pod.containers, lambda container: container.millicpus)
    has_shared_cpus = all_millicpus // 1000 > whole.millicpus // 1000
    if has_shared_cpus and not whole.within:
        whole = whole._replace(within=nodes_for_pod(inventory, whole, all_millicpus, holdings))
    placement = place_single(inventory, whole, holdings)
    if isinstance(placement, Miss):
        return placement
    supply, parts = Supply(inventory, holdings), []
    cpus, devices = placement.cpus, list(placement.devices)
    for container in _containers(pod):
        terms = terms_for(container, inventory.config)
        own = supply.shared_ceiling(terms) if placement.exclusive else placement.cpus
        if terms.exclusive:
            try:
                own = choose_cpus(inventory.machine, [cpus], container.millicpus // 1000, terms)
            except Unfit as error:
                demands = supply.demands(container, terms, inventory.grantable)
                return Miss(container, terms, supply, demands, cause=str(error))
        given = [
            device
            for stock, count in inventory.stocks_for(container)
            for device in [device for device in devices if device.pool == stock.name][:count]
        ]
        if container.role != "init":
            cpus -= own if terms.exclusive else EMPTY
            devices = [device for device in devices if device not in given]
        mems = placement.mems | inventory.machine.local_memory(own)
        part = Placement(container.name, terms.exclusive, own, mems, devices=tuple(given))
        parts.append(with_quota(part._replace(preferred=placement.preferred), container))
    return placement._replace(containers=tuple(parts))


def _on_cpus_of_later(
    inventory: Inventory,
    init: Request,
    part: Placement,
    holdings: Sequence[Holding],
    later: IdSet,
) -> Placement:
    """A device or a NIC may have drawn the later containers away from an init container."""
    if (
        not part.exclusive
        or part.cpus <= later
        or terms_for(init, inventory.config).rule == "kubelet"
    ):
        return part
    again = place_single(inventory, init, holdings, Holding(init.name, later))
    if isinstance(again, Miss) or again.preferred < part.preferred:
        return part
    return min(part, again, key=lambda one: len(one.cpus - later))


def _container_scope(
    inventory: Inventory, pod: Request, holdings: Sequence[Holding]
) -> Placement | Miss:
    containers, parts = _containers(pod), list[Placement]()
    reusable, beside_inits = Holding(pod.name), dict[int, Sequence[Holding]]()
    for at, container in enumerate(containers):
        part = place_single(inventory, container, holdings, reusable)
        if isinstance(part, Miss):
            return part
        parts.append(part)
        held = part.holding()._replace(holder=f"{pod.name}/{container.name}")
        if container.role == "init":
            reusable = Holding(pod.name, reusable.cpus | held.cpus, reusable.devices + held.devices)
            beside_inits[at] = holdings
        else:
            holdings = [*holdings, held]
    for at, beside in reversed(beside_inits.items()):
        later = IdSet.union(part.cpus for part in parts[at + 1 :] if part.exclusive)
        parts[at] = _on_cpus_of_later(inventory, containers[at], parts[at], beside, later)
    decisive = [part for part in parts if part.exclusive] or parts
    memory = _peak(
        (container, {(node, page): size for node, page, size in part.memory})
        for container, part in zip(containers, parts, strict=True)
    )
    placement = Placement(
        name=pod.name,
        exclusive=decisive[0].exclusive,
        cpus=IdSet.union(part.cpus for part in decisive),
        mems=IdSet.union(part.mems for part in decisive) | IdSet.of(node for node, _ in memory),
        memory=tuple(MemoryGrant(*key, size) for key, size in sorted(memory.items())),
        devices=tuple(dict.fromkeys(device for part in parts for device in part.devices)),
        near=parts[0].near,
        preferred=all(part.preferred for part in parts),
        optimal=all(part.optimal for part in parts),
        notes=tuple(f"{part.name}: {note}" for part in parts for note in part.notes),
        containers=tuple(parts),
        ranks=tuple(rank for part in parts for rank in part.ranks),
        idle=IdSet.union(part.idle for part in parts),
        shared=IdSet.union(part.shared for part in parts),
    )
    return with_quota(placement, _as_whole(inventory, pod))


def place_pod(inventory: Inventory, pod: Request, holdings: Sequence[Holding]) -> Placement | Miss:
    as_whole = (pod.scope or inventory.config.scope) == "pod"
    outcome = (_pod_scope if as_whole else _container_scope)(inventory, pod, holdings)
    if isinstance(outcome, Placement) and pod.qos == "BestEffort":
        return outcome._replace(weight=cpu_weight(0))
    return outcome
