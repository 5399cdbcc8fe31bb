"""Holds a host against what `prepare` wants of it. What a snapshot lacks is not judged."""

from collections.abc import Iterator

from numapin.enforce.preparation import GRUB
from numapin.host import boot, hugetlbfs
from numapin.lifecycle.preparing import Preparation
from numapin.model.quantity import counted, format_bytes
from numapin.verify.doctor import Diagnosis

APPLY = "run numapin prepare --apply"
LOADERS = ("usr/sbin/update-grub", "sbin/update-grub")


def _by_arguments(found: Preparation, name: str, subject: str, lack: str) -> Diagnosis:
    """For what only the kernel's arguments can mend."""
    words, tree = found.arguments[subject], found.tree
    listed = " ".join(words)
    if subject == "cpus" and found.tuned:
        return Diagnosis(name, "limited", lack, f"add {found.quiet_cpus} to tuned's isolated_cores")
    if others := found.anothers(subject):
        remedy = f"the kernel has {' '.join(others)} from elsewhere: change that to {listed}"
        return Diagnosis(name, "limited", lack, remedy)
    if not set(words) <= set((tree.read(GRUB) or "").replace('"', " ").split()):
        return Diagnosis(name, "limited", lack, f"{APPLY}, and reboot")
    if set(words) <= set(found.booted_with or ()):
        return Diagnosis(name, "limited", f"{lack}, although the kernel has {listed}", "see dmesg")
    has_grub = any(tree.target(path) or tree.read(path) for path in LOADERS)
    remedy = (
        "reboot"
        if has_grub
        else f"there is no update-grub here: give the kernel {listed}, and reboot"
    )
    return Diagnosis(name, "limited", f"needs a reboot: {lack}", remedy)


def _cpus(found: Preparation) -> Iterator[Diagnosis]:
    if not (cpus := found.quiet_cpus):
        return
    if ticking := cpus - found.machine.nohz_full:
        yield _by_arguments(
            found, "nohz_full", "cpus", f"the tick cannot stop on {ticking.named('CPU')}"
        )
    else:
        yield Diagnosis("nohz_full", "ok", f"the tick can stop on {cpus.named('CPU')}")
    if found.booted_with is None:
        return
    if reached := cpus - boot.without_managed_irqs(found.booted_with):
        yield _by_arguments(
            found,
            "managed-irq",
            "cpus",
            f"drivers' own interrupts can land on {reached.named('CPU')}",
        )
    else:
        yield Diagnosis("managed-irq", "ok", f"drivers' own interrupts avoid {cpus.named('CPU')}")


def _hugepages(found: Preparation) -> Iterator[Diagnosis]:
    for (page, node), count in found.needs.pages.items():
        has, size = found.machine.node(node).hugepages[page].total, format_bytes(page)
        summary = f"node {node} has {counted(has, 'page')} of {size}, and needs {count}"
        if has >= count:
            yield Diagnosis("hugepages", "ok", summary)
        elif found.pool_file(page, node) in found.record.originals:
            yield _by_arguments(found, "hugepages", "hugepages", summary)
        else:
            yield Diagnosis("hugepages", "limited", summary, APPLY)
    mounted = hugetlbfs.mounts(found.tree)
    for page in sorted({page for page, _ in found.needs.pages}):
        if page in mounted:
            yield Diagnosis("mount", "ok", f"pages of {format_bytes(page)} are on {mounted[page]}")
        elif found.tree.read("proc/mounts") is not None:
            yield Diagnosis(
                "mount", "limited", f"pages of {format_bytes(page)} are not mounted", APPLY
            )


def _devices(found: Preparation, is_live: bool) -> Iterator[Diagnosis]:
    for file, count in found.vf_counts.items():
        pf = found.machine.by_address[file.split("/")[-2]]
        yield Diagnosis("vfs", "limited", f"{pf.name} has none of its {count} VFs yet", APPLY)
    if not found.needs.vfio:
        return
    if found.has_iommu:
        yield Diagnosis("iommu", "ok", "it is on")
    else:
        yield _by_arguments(found, "iommu", "iommu", "vfio-pci needs an IOMMU, and none is on")
    if found.tree.names("sys/bus/pci/drivers/vfio-pci"):
        yield Diagnosis("vfio", "ok", "vfio-pci is loaded")
    elif is_live:
        yield Diagnosis("vfio", "limited", "vfio-pci is not loaded", APPLY)


def _sysctls(found: Preparation) -> Iterator[Diagnosis]:
    for file, value in found.sysctls.items():
        name, now = file.removeprefix("proc/sys/").replace("/", "."), found.tree.read(file)
        if now == value:
            yield Diagnosis("sysctl", "ok", f"{name} is {value}")
        else:
            yield Diagnosis("sysctl", "limited", f"{name} is {now}, not {value}", APPLY)


def readiness(found: Preparation, is_live: bool) -> list[Diagnosis]:
    checks = [
        Diagnosis("workload", "limited", f"{name} cannot be served: {reason}", "ask for less")
        for name, reason, *_ in found.needs.refusals
    ]
    others = [*_cpus(found), *_hugepages(found), *_devices(found, is_live), *_sysctls(found)]
    if found.tuned and found.needs.cpus:
        summary = f"its profile {found.tuned} tunes CPUs and sysctls, so prepare leaves those to it"
        is_short = any(one.state != "ok" for one in _cpus(found))
        remedy = "change that profile, or run tuned-adm off" if is_short else None
        checks.append(Diagnosis("tuned", "limited" if is_short else "ok", summary, remedy))
    return [*checks, *others]
