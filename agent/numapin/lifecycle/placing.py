"""What `place` does: adopts something that runs, or sets a grant aside for something to come."""

from contextlib import ExitStack

from numapin.enforce.environment import as_it_runs
from numapin.enforce.pages import bring_home
from numapin.host import cgroups, memory_use, procfs
from numapin.integrations.oci import engines
from numapin.lifecycle.admitting import admissions, prepare_devices
from numapin.lifecycle.claiming import Claimed, claim, counted, set_aside, take_up
from numapin.lifecycle.releasing import release
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle
from numapin.lifecycle.units import adopt_unit
from numapin.model.claim import Claim, Target
from numapin.model.errors import Refused
from numapin.model.placement import Refusal
from numapin.model.quantity import format_bytes
from numapin.model.request import Request
from numapin.model.results import NotAdmitted, Placed
from numapin.workloads import cgroup, container, process, vm
from numapin.workloads.kinds import kind_to_come

VDSO_BYTES = 4 * procfs.PAGE_BYTES  # the kernel's own pages in every process, which never move


def _asked_for_ahead(session: Session, request: Request, kind: str) -> Claim | None:
    """The grant of this name, which must be for the same request unless none is given."""
    earlier = session.ledger.get(request.name)
    if not earlier or earlier.keep != session.folders.state_dir:
        return None
    if earlier.kind != kind or (request != earlier.request and not request.is_bare):
        raise Refused(f"{request.name} is reserved with another request", "release it first")
    return earlier


def move_memory(session: Session, placed: Claim) -> None:
    if placed.cgroup and session.ownership(placed).memory_nodes:
        bring_home(session.host, placed.cgroup, placed.placement.mems)


def finished(session: Session, claimed: Claimed) -> Placed:
    tree, (placed, changed) = session.host.tree, claimed
    if changed:
        move_memory(session, placed)
    pids = cgroups.pids(placed.cgroup, tree) if placed.cgroup else []
    resident = procfs.residency(m for pid in pids for m in procfs.mappings(pid, tree) or ())
    behind = {
        kind: sum(size for node, size in nodes.items() if node not in placed.placement.mems)
        for kind, nodes in resident.items()
    }
    if stranded := memory_use.stranded_tmpfs(tree, placed.cgroup, placed.placement.mems):
        behind["tmpfs"] = stranded
    notable = {kind: size for kind, size in behind.items() if size > VDSO_BYTES}
    if sizes := [f"{format_bytes(size)} {kind}" for kind, size in notable.items()]:
        warning = f"memory that stayed on other nodes: {', '.join(sizes)}"
        placed = placed._replace(warnings=(*placed.warnings, warning))
    return Placed(placed._replace(placement=as_it_runs(session, placed)), changed, behind)


def place_pid(session: Session, request: Request, pid: int) -> Placed:
    target = process.of_pid(session.host, pid)
    return finished(session, claim(session, request._replace(unit=None), target))


def place_unit(session: Session, request: Request, unit: str) -> Placed:
    return finished(session, adopt_unit(session, request, unit))


def place_cgroup(session: Session, request: Request, path: str) -> Placed:
    target = cgroup.of_path(session.host, path)
    return finished(session, claim(session, request._replace(unit=target.unit), target))


def place_container(session: Session, request: Request, name: str) -> Placed:
    """For an engine without hooks."""
    request = request._replace(unit=None)
    is_set_aside = _asked_for_ahead(session, request, container.Container.name)
    target = container.of_pid(session.host, engines.pid_of(session.host, name))
    if is_set_aside:
        return finished(session, take_up(session, request.name, target))
    return finished(session, claim(session, request, target))


def place_domain(session: Session, request: Request, name: str) -> Placed:
    held = _asked_for_ahead(session, request._replace(unit=None), vm.VirtualMachine.name)
    target = vm.of_domain(session.host, name, request.name, held is not None)
    return finished(session, take_up(session, request.name, target))


def place_ahead(session: Session, request: Request) -> Placed:
    """For a container or a VM to come. The grant lasts until it is released."""
    request, kind = request._replace(unit=None), kind_to_come(request)
    if earlier := _asked_for_ahead(session, request, kind):
        return finished(session, Claimed(earlier, False))
    held = set_aside(session, request, Target(kind, keep=session.folders.state_dir))
    return finished(session, Claimed(held, True))


def place_copies_ahead(session: Session, request: Request) -> list[Placed]:
    """All or none."""
    members, kind = request._replace(unit=None).members, kind_to_come(request)
    new = [member for member in members if not _asked_for_ahead(session, member, kind)]
    with counted(session, request.name, is_request=False), ExitStack() as undo:
        if new:
            settle(session, session.ledger.claims())
            prepare_devices(session)
            answer = admissions(session, new).admit_and_hold(request._replace(unit=None))[0]
            if isinstance(answer, Refusal):
                raise NotAdmitted(answer._replace(name=request.name))
        placed = []
        for member in members:
            placed.append(place_ahead(session, member))
            if member in new:
                undo.callback(release, session, member.name)
        undo.pop_all()
    return placed
