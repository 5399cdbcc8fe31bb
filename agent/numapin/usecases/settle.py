"""Host-wide effects of the claims in force. Each step works out its goal anew, so it can repeat."""

from functools import partial

from numapin.enforce import cgroupfs, hugepages, irqs
from numapin.host import cgroups, neighbours
from numapin.host.irqs import Irq, of_device
from numapin.model.claim import Claim, Kind
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.usecases.session import Session
from numapin.usecases.survey import exclusive_cpus


def claims_in_force(session: Session) -> list[Claim]:
    return [claim for claim in session.ledger.heavy_claims() if claim.in_force]


def to_avoid(kind: Kind, in_force: list[Claim]) -> IdSet:
    """What a shared claim's own list of CPUs must leave out.

    The kernel takes partitions out by itself, but a list that overlaps a sibling's partition
    breaks that partition. In our shared slice there are no such siblings.
    """
    return exclusive_cpus(c for c in in_force if c.fence == "none" or kind != "process")


def shared_lists(session: Session, in_force: list[Claim]) -> None:
    light = session.ledger.light_claims_to_relist(
        session.machine.cpus, to_avoid("process", in_force)
    )
    for claim in (*in_force, *light):
        listed = claim.settings.get("cpuset.cpus")
        if claim.placement.is_alone or claim.state != "active" or not listed:
            continue
        cpus = str(claim.placement.usable(to_avoid(claim.kind, in_force)))
        if cpus and cpus != listed:
            session.ledger.put(claim._replace(settings={**claim.settings, "cpuset.cpus": cpus}))
            if cgroups.id_of(claim.cgroup or ""):
                session.cpusets.set(claim, {"cpuset.cpus": cpus})

    # Lists that a release had to leave behind follow the pool, until someone else changes them.
    pool = str(session.machine.cpus - exclusive_cpus(in_force))
    released = {
        cgroup: [cgroup_id, pool, now]
        for cgroup, (cgroup_id, *lists) in session.saved.get("released").items()
        if cgroups.id_of(cgroup) == cgroup_id
        and (now := cgroups.read(cgroup, "cpuset.cpus")) in lists
    }
    session.saved.put("released", released)
    for cgroup, (_, _, now) in released.items():
        if now != pool:
            cgroupfs.write_if_there(cgroup, "cpuset.cpus", pool)


def hugepage_pools(
    session: Session, in_force: list[Claim], starting_vm: str = ""
) -> HostCannot | None:
    """A VM's pages are kept for as long as its grant is, whether it runs or not."""
    running, starting = hugepages.Pages(), hugepages.Pages()
    vms = [claim for claim in session.ledger.heavy_claims() if claim.kind == "vm"]
    for claim in (*vms, *(claim for claim in in_force if claim.kind != "vm")):
        new = claim.name == starting_vm if claim.kind == "vm" else claim.state != "active"
        for node, page, size in (grant for grant in claim.placement.memory if grant.page_bytes):
            (starting if new else running)[node, page] += size // page
    saved, save = session.saved.get("hugepages"), partial(session.saved.put, "hugepages")
    return hugepages.resize(running, starting, session.config.grow_hugepages, saved, save)


def interrupts(session: Session, in_force: list[Claim]) -> list[Irq]:
    """Returns those that could not be moved off exclusive CPUs."""
    machine, saved = session.machine, session.saved
    steering = [claim for claim in in_force if claim.steers_irqs]
    if not steering and not saved.get("irqs") and not saved.get("irqbalance"):
        return []
    exclusive = exclusive_cpus(steering)
    unheld = machine.cpus - exclusive_cpus(in_force)
    ours = [claim.cgroup for claim in in_force if claim.cgroup]
    pinned = neighbours.pinned_cpus(machine, ours, saved.get("released")) if steering else []
    theirs = IdSet.union(holding.cpus for holding in pinned if not holding.sharable)
    inventory = session.planner.inventory
    housekeeping = unheld - inventory.tuned - theirs or unheld & inventory.reserved or unheld
    owned: dict[int, IdSet] = {}
    for claim in steering:
        for grant in claim.placement.devices:
            device = machine.by_address.get(grant.pci_address)
            if device and (home := machine.home_of(device)) is not None:
                local = machine.node(home).cpus
                if cpus := local & housekeeping or local & exclusive_cpus([claim]):
                    owned |= dict.fromkeys(of_device(grant.pci_address), cpus)
    irqs.tell_irqbalance(
        exclusive, sorted(owned), saved.get("irqbalance"), partial(saved.put, "irqbalance")
    )
    stuck = irqs.steer(
        exclusive, owned, housekeeping, saved.get("irqs"), partial(saved.put, "irqs")
    )
    saved.put("unmovable", {"irqs": [irq.number for irq in stuck]} if stuck else {})
    return stuck


def everything(session: Session) -> None:
    in_force = claims_in_force(session)
    shared_lists(session, in_force)
    hugepage_pools(session, in_force)
    interrupts(session, in_force)
