"""What `place --as-is` does: records a pin that was made by hand."""

from numapin.host import cgroups, device_use, whereabouts
from numapin.lifecycle.admitting import admissions
from numapin.lifecycle.claiming import check_name_is_free, check_unplaced, counted, current_claim
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import transition
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, Refused
from numapin.model.placement import ORDINARY, DeviceGrant, Holding, MemoryGrant, Placement
from numapin.model.request import Request
from numapin.model.results import Placed
from numapin.workloads import as_is

NOT_FENCED = "its pin is recorded as it is, so other processes and interrupts may use its CPUs"


def _as_found(session: Session, request: Request, target: Target) -> Placement:
    tree, machine, name = session.host.tree, session.machine, request.name
    pids = as_is.pids_of(session.host, target)
    found = whereabouts.find(tree, machine, pids)
    if not found.cpus:
        raise Refused(
            f"cannot record {name}: it is not pinned, or not with all its threads",
            "leave out --as-is to give it a grant",
        )
    if request.millicpus not in (0, 1000 * len(found.cpus)):
        pinned = found.cpus.named("CPU")
        raise Refused(f"cannot record {name}: it is pinned to {pinned}", "leave out --cpus")
    cgroup = cgroups.of_pid(pids[0], tree) or "/"
    mems = found.bound_to or cgroups.effective(cgroup, "mems", tree)
    nodes = (machine.local_memory(found.cpus) & mems) or mems
    share = request.memory_bytes // len(nodes)
    memory = tuple(MemoryGrant(node, ORDINARY, share) for node in nodes if share)
    devices = (DeviceGrant.of(d, "") for d in device_use.driven_by(tree, machine.devices, pids))
    return Placement(name, True, found.cpus, mems, memory, tuple(devices))


def _check_not_granted(session: Session, placement: Placement) -> None:
    admissions(session)  # which moves a declared unit's idle grant out of the pin's way
    own = placement.holding()
    for other in (claim.holding() for claim in session.ledger.heavy_claims()):
        devices = tuple(address for address in own.devices if address in other.devices)
        if both := Holding("", own.cpus & other.cpus, devices).listed:
            raise Refused(
                f"cannot record {placement.name}: {other.holder} holds {both}",
                f"release {other.holder}, or change the pin",
            )


def record(session: Session, request: Request, target: Target) -> Placed:
    name = request.name
    if not request._replace(millicpus=0, limit_millicpus=0, memory_bytes=0).is_bare:
        raise BadInput(
            "--as-is reads the placement from the host", "give at most --cpus and --memory"
        )
    if target.unit and session.declaration_for(target.unit):
        raise Refused(f"{target.unit} is declared in workloads.d", "leave out --as-is")
    with counted(session, name):
        earlier, placement = current_claim(session, name), _as_found(session, request, target)
        request = request._replace(millicpus=1000 * len(placement.cpus), unit=None).classified()
        new = Claim(
            request,
            placement,
            "active",
            target.kind,
            cgroup=target.cgroup,
            cgroup_id=cgroups.id_of(target.cgroup, session.host.tree) if target.cgroup else 0,
            unit=target.unit,
            process=target.process,
            warnings=(NOT_FENCED,),
        )
        if earlier and earlier._replace(boot_id="") == new:
            return Placed(earlier, False, {})
        check_unplaced(session, name, target if target.cgroup else Target("", target.process[:1]))
        check_name_is_free(session, name, target, earlier)
        _check_not_granted(session, placement)
        return Placed(transition(session, None, new), True, {})
