"""The frequency governor and the wake-up latency of a workload's exclusive CPUs."""

import errno
from collections.abc import Mapping
from typing import NamedTuple

from numapin.enforce.effect import Effect, Scene, Sight, record_of, with_record
from numapin.host.sysfs import CPUS
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot, WriteFailed
from numapin.model.idset import IdSet
from numapin.model.request import NOTHING

GOVERNOR, LATENCY = "cpufreq/scaling_governor", "power/pm_qos_resume_latency_us"
OFFLINE = (errno.ENOENT, errno.EBUSY)


class PowerBefore(NamedTuple):
    cpu_files: Mapping[str, str] = NOTHING


def _wanted(claim: Claim, cpus: IdSet) -> dict[str, str]:
    request, values = claim.request, {}
    if request.governor:
        values[GOVERNOR] = request.governor
    if request.wake_latency_us is not None:
        values[LATENCY] = str(request.wake_latency_us or "n/a")  # to the kernel, 0 is no limit
    return {f"{CPUS}/cpu{cpu}/{file}": value for cpu in cpus for file, value in values.items()}


def _now_wanted(sight: Sight, claim: Claim) -> dict[str, str]:
    return _wanted(claim, claim.placement.cpus & sight.machine.cpus)


def _check_governor(sight: Sight, claim: Claim, cpu: int) -> None:
    read, wanted = sight.host.tree.read, claim.request.governor
    cannot = f"{claim.name} cannot have the governor {wanted}"
    if (known := read(f"{CPUS}/cpu{cpu}/cpufreq/scaling_available_governors")) is None:
        hint = "load a cpufreq driver, let the firmware leave frequencies to Linux, or leave it out"
        raise HostCannot(f"{cannot}: CPU {cpu} has no frequency scaling", hint)
    if wanted not in known.split():
        raise HostCannot(
            f"{cannot}: CPU {cpu} lacks it", f"choose from: {', '.join(known.split())}"
        )
    related = IdSet.parse(read(f"{CPUS}/cpu{cpu}/cpufreq/related_cpus") or "")
    if others := related - claim.placement.held:
        cause = f"CPU {cpu} shares its frequency with {others.named('CPU')}, which others use"
        raise HostCannot(f"{cannot}: {cause}", "ask for whole cores, or leave it out")


class CpuPower(Effect):
    record = PowerBefore

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        is_asked = claim.request.governor or claim.request.wake_latency_us is not None
        return bool(claim.cgroup and claim.placement.exclusive and is_asked)

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        if not self.concerns(scene, claim):
            return claim
        for cpu in claim.placement.cpus if claim.request.governor else ():
            _check_governor(scene, claim, cpu)
        earlier, before = record_of(claim.replaces, PowerBefore).cpu_files, {}
        for file in _now_wanted(scene, claim):
            if not (value := earlier.get(file) or scene.host.tree.read(file)):
                raise HostCannot(
                    f"{claim.name} cannot have its wake-latency: there is no /{file}",
                    "leave it out",
                )
            before[file] = value
        return with_record(claim, PowerBefore(before))

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        for file, value in _now_wanted(scene, claim).items():
            if scene.host.tree.read(file) != value:
                scene.host.write(file, value)
        return claim

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        return [
            f"/{file} is {now}, not {value}"
            for file, value in _now_wanted(scene, claim).items()
            if (now := scene.host.tree.read(file)) != value
        ]

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        kept = record_of(successor, PowerBefore).cpu_files
        for file, value in record_of(claim, PowerBefore).cpu_files.items():
            try:
                if file not in kept:
                    scene.host.write(file, value)
            except WriteFailed as error:
                if error.errno not in OFFLINE:
                    raise
                scene.warn(claim, f"/{file} was not put back to {value}: its CPU is offline")
