"""Holds the ledger's claims against the kernel. Takes no lock."""

from numapin.enforce.interrupts import unmovable_irqs
from numapin.host import abilities, cgroups, irqs
from numapin.lifecycle.health import UNPLACED_REMEDY, runs_unplaced
from numapin.lifecycle.preview import named
from numapin.lifecycle.view import View
from numapin.model.claim import Claim
from numapin.verify import tiers
from numapin.verify.check import SETTING, Check, Result, Subject, Verification, unmeasured
from numapin.verify.examine import Examination, verification
from numapin.verify.probes import Probes
from numapin.verify.window import Progress, Window
from numapin.workloads import as_is
from numapin.workloads.kinds import kind_of


def _subject(view: View, claim: Claim) -> Subject:
    """A shared workload that was given no list follows the machine, hotplug included."""
    machine, placement, has_vcpus = view.machine, claim.placement, kind_of(claim).has_vcpus
    by_hand = not kind_of(claim).ownership.cpuset
    if claim.cgroup and not has_vcpus and not by_hand:
        if "cpuset.cpus" not in claim.settings:
            placement = placement._replace(cpus=machine.cpus)
        if "cpuset.mems" not in claim.settings:
            placement = placement._replace(mems=machine.memory_nodes)
    return Subject(
        claim.name,
        claim.cgroup or "",
        placement.cpus,
        placement.mems,
        placement.exclusive,
        claim.fence,
        tuple(device.pci_address for device in placement.devices),
        placement.near,
        placement.cells if has_vcpus else (),
        placement.emulator,
        narrows=claim.narrows,
        by_hand=by_hand,
        shared=placement.shared,
        tiers=tiers.granted(claim, machine),
        ranks=placement.ranks,
        weights=tiers.weights(claim, machine, view.config),
    )


def _with_its_processes(view: View, claim: Claim) -> Subject:
    """One that was recorded as it is, and shares its cgroup with others."""
    pids = tuple(as_is.pids_of(view.host, claim))
    cgroup = cgroups.of_pid(pids[0], view.host.tree) or "/"
    return _subject(view, claim)._replace(cgroup=cgroup, only=pids)


def _as_found(view: View, claim: Claim) -> Claim:
    """With no daemon, a VM that has started is still recorded as idle."""
    waits = claim.state == "idle" and kind_of(claim).starts_in_its_grant
    if waits and (cgroup := view.cgroup_now(claim)):
        return claim._replace(state="active", cgroup=cgroup)
    return claim


def _not_examined(view: View, claim: Claim) -> Result:
    check = unmeasured("running", "it is not running", "start it")
    if runs_unplaced(view, claim):
        check = Check("running", SETTING, True, "it runs outside its grant", UNPLACED_REMEDY)
    return Result(_subject(view, claim), {}, (), [check])


def verify(
    view: View, name: str | None, seconds: float, probes: Probes, progress: Progress
) -> Verification:
    tree = view.host.tree
    if lack := abilities.lacks_cpusets(tree):
        raise lack
    subjects, stopped = [], []
    for claim in (_as_found(view, claim) for claim in named(view.claims(), name)):
        # A restarted unit has a new cgroup, which is just what should be checked.
        if claim.state == "active" and cgroups.populated(claim.cgroup or "", tree):
            subjects.append(_subject(view, claim))
        elif claim.state == "active" and claim.process and not claim.cgroup:
            subjects.append(_with_its_processes(view, claim))
        else:
            stopped.append(_not_examined(view, claim))
    window = Window(view.machine, subjects)
    if subjects and seconds:
        window.watch(seconds, probes, progress)
    active, results = irqs.read_irqs(tree), []
    for subject in subjects:
        one = Examination(subject, window, view.config.thresholds, unmovable_irqs(view.saved))
        checks = [*one.settings(), *one.memory(), *one.ranks(), *one.network(), *one.quiet(active)]
        results.append(one.with_noise(one.result(checks)))
    return verification([*results, *stopped], window, probes)
