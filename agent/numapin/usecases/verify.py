"""Holds the ledger's claims against the kernel. Takes no lock."""

from collections.abc import Iterable, Iterator

from numapin.host import abilities, cgroups
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE
from numapin.ledger.saved import Saved
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.errors import HostCannot
from numapin.model.machine import Machine
from numapin.plan.inventory import with_overrides
from numapin.reports.views import Json
from numapin.usecases import preview, survey, vms
from numapin.usecases.site import Site
from numapin.verify.check import Check, Subject, Verdict, unmeasured
from numapin.verify.examine import Examination, Progress, Result
from numapin.verify.probes import Probes

MAX_AFFINITY_LINES = 1000


def _subject(claim: Claim, machine: Machine) -> Subject:
    """A shared workload that was given no list follows the machine, hotplug included."""
    placement, vm = claim.placement, claim.kind == "vm"
    if claim.cgroup and not vm and "cpuset.cpus" not in claim.settings:
        placement = placement._replace(cpus=machine.cpus)
    if claim.cgroup and not vm and "cpuset.mems" not in claim.settings:
        placement = placement._replace(mems=machine.memory_nodes)
    devices = tuple(device.pci_address for device in placement.devices)
    return Subject(
        claim.name,
        claim.cgroup or "",
        placement.cpus,
        placement.mems,
        placement.exclusive,
        claim.fence,
        devices,
        placement.near,
        placement.cells if vm else (),
        placement.emulator,
    )


def _as_found(claim: Claim) -> Claim:
    """With no daemon, a VM that has restarted is still recorded in its old cgroup."""
    if claim.kind == "vm" and not survey.is_running(claim):
        return claim._replace(state="idle", fence="none")
    return claim


def _overall(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "failed" if "failed" in found else "ok" if "ok" in found else "not measured"


def _check_view(check: Check) -> Json:
    return check._asdict() | {
        "remedy": check.remedy or None,
        "details": list(check.details),
        "evidence": dict(check.evidence),
    }


def _affinities(result: Result) -> Iterator[Json]:
    """Each process, and each other thread whose mask no process has."""
    leaders = {pid: result.masks[pid] for pid in result.pids if pid in result.masks}
    common = set(leaders.values())
    others = {thread: mask for thread, mask in result.masks.items() if mask not in common}
    for pid, mask in list((leaders | others).items())[:MAX_AFFINITY_LINES]:
        yield {"pid": pid, "cpus": str(mask)}


def _view(result: Result) -> Json:
    subject = result.subject
    return {
        "name": subject.name,
        "verdict": _overall(check.verdict for check in result.checks),
        "not_measured": sum(check.verdict == "not measured" for check in result.checks),
        "exclusive": subject.exclusive,
        "cpus": str(subject.cpus),
        "mems": str(subject.mems),
        "devices": list(subject.devices),
        "affinities": list(_affinities(result)),
        "checks": [_check_view(check) for check in result.checks],
    }


def verify(
    site: Site, config: Config, name: str | None, seconds: float, probes: Probes, progress: Progress
) -> Json:
    if lack := abilities.lacks_cpusets():
        raise lack
    claims = [_as_found(claim) for claim in preview.named(survey.standing_claims(site), name)]
    boot_id = abilities.boot_id()
    started = {
        claim.name: claim._replace(state="active", boot_id=boot_id, cgroup=domain.cgroup)
        for claim, domain in vms.untaken(claims)
    }
    claims = [started.get(claim.name, claim) for claim in claims]
    # A restarted unit has a new cgroup, which is just what should be checked.
    running = [
        c
        for c in claims
        if c.state == "active" and c.boot_id == boot_id and cgroups.populated(c.cgroup or "")
    ]
    machine = with_overrides(read_machine(LIVE), config)
    subjects = [_subject(claim, machine) for claim in running]
    examination = Examination(
        machine, config.thresholds, Saved(site.run_dir).get("unmovable").get("irqs", ())
    )
    if subjects and seconds:
        examination.watch(subjects, seconds, probes, progress)
    results = examination.results(subjects)
    stopped = [unmeasured("running", "it is not running", "start it")]
    results += [
        Result(_subject(claim, machine), {}, (), stopped)
        for claim in claims
        if claim not in running
    ]
    workloads = [_view(result) for result in results]
    sample = examination.sample
    return {
        "verdict": _overall(workload["verdict"] for workload in workloads),
        "seconds": round(examination.seconds, 3),
        "probe_error": sample.message
        if isinstance(sample, HostCannot) and examination.seconds
        else None,
        "dropped_events": 0 if isinstance(sample, HostCannot) else sample.dropped,
        "workloads": workloads,
    }
