"""Placements, refusals and claims as JSON."""

from collections.abc import Sequence

from numapin.model.claim import Claim
from numapin.model.errors import NumapinError
from numapin.model.idset import EMPTY
from numapin.model.placement import Cell, Placement, Refusal
from numapin.model.results import (
    CpuPools,
    Free,
    Json,
    NotAdmitted,
    Outcome,
    Placed,
    Plan,
    Released,
    Status,
)
from numapin.workloads.kinds import kind_of


def _cell(cell: Cell) -> Json:
    return {
        "node": cell.node,
        "vcpus": str(cell.vcpus),
        "pins": [{"vcpu": vcpu, "cpu": cpu} for vcpu, cpu in cell.pins],
        "shared_cpus": str(cell.shared),
        "page_bytes": cell.page_bytes,
        "size_bytes": cell.size_bytes,
    }


def placement(granted: Placement) -> Json:
    view = {
        "name": granted.name,
        "preferred": granted.preferred,
        "optimal": granted.optimal,
        "exclusive": granted.exclusive,
        "cpus": str(granted.cpus),
        "idle_cpus": str(granted.idle),
        "shared_cpus": str(granted.shared),
        "mems": str(granted.mems),
        "devices": [device.pci_address for device in granted.devices],
        "memory": [grant._asdict() for grant in granted.memory],
        "ranks": [
            rank._asdict() | {"cpus": str(rank.cpus), "mems": str(rank.mems)}
            for rank in granted.ranks
        ],
        "quota_millicpus": granted.quota_millicpus or None,
        "weight": granted.weight or None,
        "warnings": list(granted.notes),
        "why": granted.why or None,
    }
    if granted.containers:
        view["containers"] = list(map(placement, granted.containers))
    if granted.cells:
        view["cells"] = list(map(_cell, granted.cells))
        view["emulator_cpus"] = str(granted.emulator)
    return view


def refusal(refused: Refusal) -> Json:
    return {
        **placement(Placement(refused.name, False, EMPTY, EMPTY, preferred=False)),
        "admit": False,
        "optimal": refused.proven,
        "reason": refused.reason,
        "shortages": [
            {
                "node": shortage.node,
                "resource": shortage.resource,
                "requested": shortage.requested,
                "free": shortage.free,
                "missing": shortage.requested - shortage.free,
                "missing_text": shortage.text,
                "held_by": list(shortage.holders),
            }
            for shortage in refused.shortages
        ],
        "suggestions": list(refused.suggestions),
    }


def error(failure: NumapinError) -> Json:
    details = refusal(failure.refusal) if isinstance(failure, NotAdmitted) else {}
    return {"error": failure.message, "hint": failure.hint, **details}


def _outcome(outcome: Outcome) -> Json:
    request, answer, earlier = outcome
    qos = {"qos": request.qos, "qos_reason": request.qos_reason}
    if isinstance(answer, Refusal):
        return refusal(answer) | qos
    view = placement(answer) | {"admit": True, "reason": "; ".join(answer.notes) or None} | qos
    if earlier:
        view["moves_from"] = placement(earlier) if outcome.moves_from else None
    return view


def _pools(pools: CpuPools) -> Json:
    return {"shared_cpus": str(pools.shared), "reserved_cpus": str(pools.reserved)}


def plan(result: Plan) -> Json:
    return {"workloads": list(map(_outcome, result.outcomes)), **_pools(result.pools)}


def claim(held: Claim) -> Json:
    return placement(held.placement) | {
        "qos": held.request.qos,
        "state": held.shown_state,
        "reason": held.degraded or None,
        "kind": held.kind,
        "cgroup": held.cgroup,
        "unit": held.request.unit or held.unit,
        "partition": held.fence,
        "fence": held.fenced_by,
        "declared_in": held.keep if kind_of(held).outlasts_release else None,
        "unmovable_irqs": list(held.unmovable_irqs),
        "warnings": [*held.placement.notes, *held.warnings],
    }


def _free(free: Free) -> Json:
    return {
        "node": free.node,
        "drained": free.is_drained,
        "cpus": str(free.cpus),
        "memory": [{"page_bytes": page, "size_bytes": size} for page, size in free.memory.items()],
        "devices": [{"pool": pool, "count": count} for pool, count in free.devices.items()],
    }


def status(result: Status) -> Json:
    workloads, free = list(map(claim, result.claims)), list(map(_free, result.free))
    return {"workloads": workloads, **_pools(result.pools), "free": free}


def placed(result: Placed) -> Json:
    behind = dict(result.stayed_behind)
    return claim(result.claim) | {"changed": result.changed, "stayed_behind_bytes": behind}


def released(result: Released) -> Json:
    return {"name": result.name, "changed": result.changed, "reserved_by": result.kept_by}


def all_released(results: Sequence[Released]) -> Json:
    changed = any(one.changed for one in results)
    return {"changed": changed, "workloads": list(map(released, results))}


def all_placed(results: Sequence[Placed]) -> Json:
    return {"changed": any(one.changed for one in results), "workloads": list(map(placed, results))}
