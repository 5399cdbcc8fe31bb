"""Places something that already runs, and says how much of its memory stayed behind."""

from numapin.enforce.pages import bring_home
from numapin.host import cgroups, procfs
from numapin.model.claim import Claim
from numapin.model.quantity import format_bytes
from numapin.model.request import Request
from numapin.reports import views
from numapin.usecases import containers, settle, targets, vms
from numapin.usecases.ahead import reserve
from numapin.usecases.claim import claim
from numapin.usecases.session import Session
from numapin.usecases.survey import exclusive_cpus
from numapin.usecases.units import adopt_unit


def move_memory(placed: Claim) -> None:
    for pid in cgroups.pids(placed.cgroup) if placed.cgroup else ():
        bring_home(pid, placed.placement.mems)


def adopt(
    session: Session,
    request: Request,
    *,
    pid: int | None = None,
    unit: str | None = None,
    cgroup: str | None = None,
    container: str | None = None,
    domain: str | None = None,
) -> views.Json:
    """Takes one of its keywords. With none, it only reserves."""
    if pid is not None:
        placed, changed = claim(session, request._replace(unit=None), targets.of_pid(session, pid))
    elif unit is not None:
        placed, changed = adopt_unit(session, request, unit)
    elif cgroup is not None:
        target = targets.of_cgroup(session, cgroup)
        placed, changed = claim(session, request._replace(unit=target.unit), target)
    elif container is not None:
        placed, changed = containers.adopt_container(
            session, request._replace(unit=None), container
        )
    elif domain is not None:
        placed, changed = vms.adopt_domain(session, request._replace(unit=None), domain)
    else:
        placed, changed = reserve(session, request._replace(unit=None))
    view = views.claim(placed, exclusive_cpus(settle.claims_in_force(session)))
    if changed and placed.kind != "vm":  # each cell's memory has a node of its own
        move_memory(placed)
    pids = cgroups.pids(placed.cgroup) if placed.cgroup else []
    resident = procfs.residency(m for one in pids for m in procfs.mappings(one) or ())
    behind = {
        kind: sum(size for node, size in nodes.items() if node not in placed.placement.mems)
        for kind, nodes in resident.items()
    }
    if sizes := [f"{format_bytes(size)} {kind}" for kind, size in behind.items() if size]:
        view["warnings"].append(f"memory that stayed on other nodes: {', '.join(sizes)}")
    return view | {"changed": changed, "stayed_behind_bytes": behind}
