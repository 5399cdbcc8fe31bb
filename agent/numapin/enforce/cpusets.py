"""Puts a claim into force on its cgroup, reads it back, and undoes it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from numapin.enforce import cgroupfs
from numapin.enforce.files import WriteFailed
from numapin.host import cgroups
from numapin.integrations.systemd import manager
from numapin.integrations.systemd.manager import PERIOD, NoSuchUnit, Systemd
from numapin.model.claim import Claim, Kind, own_slice
from numapin.model.config import Config, Fence
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Placement


def hugetlb_file(page_bytes: int) -> str:
    for unit, shift in (("GB", 30), ("MB", 20)):
        if page_bytes >> shift:
            return f"hugetlb.{page_bytes >> shift}{unit}.max"
    return f"hugetlb.{page_bytes >> 10}KB.max"


class Cpusets:
    def __init__(self, machine: Machine, config: Config, manager: Systemd | None) -> None:
        self.machine, self.config, self.manager = machine, config, manager

    def new_home(self, placement: Placement) -> tuple[str, str | None]:
        """The cgroup, and the unit, for processes that get one of ours."""
        if not placement.exclusive:
            parent = cgroups.SHARED_HOMES[not self.manager]
        elif cgroups.has_remote_partitions():
            parent = "/numapin.slice" if self.manager else "/numapin"
        else:
            # An older kernel makes partitions only at the top. A slice outlives its processes,
            # so that the partition ends when we end it, with our neighbours' pinning kept.
            own = own_slice("run", placement.name)
            return f"/{own}", own if self.manager else None
        leaf = "numapin-" + placement.name.replace("@", r"\x40") + ".scope"
        return f"{parent}/{leaf}", leaf if self.manager else None

    def fence_for(self, placement: Placement, cgroup: str) -> tuple[Fence, tuple[str, ...]]:
        """The kind of partition, and a warning where exclusive CPUs get none."""
        if not placement.exclusive:
            return "none", ()
        shared = f"other processes can still run on {placement.cpus.named('CPU')}"
        if placement.borrowed:
            return "none", (f"{shared}: a VM that also uses shared CPUs cannot be a partition",)
        if self.config.partition == "none":
            return "none", (f"{shared}: the config turns partitions off",)
        if cgroups.ancestors(cgroup) and not cgroups.has_remote_partitions():
            return "none", (
                f"{shared}: this kernel has no remote partitions (Linux 6.8); "
                "declare the unit in workloads.d, or start it with numapin run",
            )
        return "isolated" if placement.cpus & self.machine.isolated else self.config.partition, ()

    def wanted(self, placement: Placement, avoid: IdSet, kind: Kind) -> dict[str, str]:
        """Each cgroup file that the placement sets. A shared one keeps off `avoid`."""
        if kind == "vm":  # libvirt sets the rest, further down
            return {"cpuset.cpus": str(placement.usable(avoid) or placement.cpus)}
        settings = {}
        # Without a list of its own a cgroup follows the kernel's shared pool, at no cost to us.
        if placement.mems != self.machine.memory_nodes or placement.exclusive:
            settings["cpuset.mems"] = str(placement.mems)
        if placement.exclusive:
            settings |= {"cpuset.cpus": str(placement.cpus), "cpu.max": ""}
        elif placement.cpus != self.machine.cpus:
            settings["cpuset.cpus"] = str(placement.cpus - avoid or placement.cpus)
        if kind == "pod":  # the kubelet has set its limits
            return settings
        if placement.quota_millicpus:
            settings["cpu.max"] = f"{max(placement.quota_millicpus, 10) * PERIOD // 1000} {PERIOD}"
        if placement.weight:
            settings["cpu.weight"] = str(placement.weight)
        if self.config.cap_memory:
            totals = dict.fromkeys((0, *(s for n in self.machine.nodes for s in n.hugepages)), 0)
            for _, page, size in placement.memory:
                totals[page] = totals.get(page, 0) + size
            if ordinary := totals.pop(0):
                settings["memory.max"] = str(ordinary)
            settings |= {hugetlb_file(page): str(size) for page, size in totals.items()}
        return settings

    def _split(
        self, claim: Claim, settings: Mapping[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """What goes through systemd, and what is written directly."""
        managed = {f: v for f, v in settings.items() if claim.unit and f in manager.PROPERTIES}
        return managed, {f: v for f, v in settings.items() if f not in managed}

    def previous(self, claim: Claim, pids: Sequence[int]) -> dict[str, Any]:
        """What `undo` will need. Changes nothing."""
        assert claim.cgroup
        if claim.kind == "process":
            return {"origin": cgroups.of_pid(pids[0])}
        managed, direct = self._split(claim, claim.settings)
        undo: dict[str, Any] = {"settings": cgroupfs.settings(claim.cgroup, direct)}
        if self.manager and claim.unit:
            undo["settings"] |= self.manager.settings(claim.unit, managed)
            undo["drop_ins"] = manager.drop_ins(claim.unit, managed)
        return undo

    def set(self, claim: Claim, settings: Mapping[str, str]) -> None:
        assert claim.cgroup
        managed, direct = self._split(claim, settings)
        if self.manager and claim.unit and managed:
            self.manager.set(claim.unit, managed)
        # Once no unit there wants a controller, systemd may leave its files as they were.
        unset = {file: "" for file, value in managed.items() if not value}
        cgroupfs.apply(claim.cgroup, unset | direct)

    def apply(self, claim: Claim, pids: Sequence[int] = ()) -> None:
        assert claim.cgroup
        settings = claim.settings
        if not pids:
            self.set(claim, settings)
        elif self.manager and claim.unit:
            managed, direct = self._split(claim, settings)
            self.manager.start_around(pids, claim.cgroup, managed)
            cgroupfs.apply(claim.cgroup, direct)
        else:
            cgroupfs.create(claim.cgroup)
            cgroupfs.apply(claim.cgroup, settings)
            cgroupfs.move(pids, claim.cgroup)
        if pids and not cgroups.inside(cgroups.of_pid(pids[0]) or "/", claim.cgroup):
            raise HostCannot(f"process {pids[0]} did not enter {claim.cgroup}", "has it ended?")
        if claim.fence != "none" and self._broken_fence(claim):
            cgroupfs.fence(claim.cgroup, claim.placement.cpus, claim.fence)

    def lift_quota(self, cgroup: str, unit: str | None) -> None:
        if not (cgroups.read(cgroup, "cpu.max") or "max").startswith("max"):
            if self.manager and unit:
                self.manager.set(unit, {"cpu.max": ""})
            cgroupfs.apply(cgroup, {"cpu.max": ""})

    def _broken_fence(self, claim: Claim) -> str | None:
        assert claim.cgroup
        state = cgroups.read(claim.cgroup, cgroupfs.PARTITION)
        if state != claim.fence:
            return f"its partition is {state or 'missing'}, not {claim.fence}"
        if (listed := cgroups.ids(claim.cgroup, cgroupfs.EXCLUSIVE)) - claim.placement.cpus:
            return f"its partition holds {listed.named('CPU')}"
        leaked = claim.placement.cpus & cgroups.effective("/", "cpus")
        return f"its partition does not hold {leaked.named('CPU')}" if leaked else None

    def drift(self, claim: Claim) -> list[str]:
        """How the kernel differs from the claim, offline CPUs and nodes aside."""
        assert claim.cgroup
        found = []
        for file, value in claim.settings.items():
            if file.startswith("cpuset."):
                kind, wanted = file[7:], IdSet.parse(value)
                present = self.machine.cpus if kind == "cpus" else self.machine.memory_nodes
                actual = cgroups.effective(claim.cgroup, kind)
                exact = claim.placement.is_alone or kind == "mems"
                if wanted & present and not (
                    actual == wanted & present if exact else actual <= wanted
                ):
                    found.append(f"its {kind} are {actual}, not {wanted}")
                elif (listed := cgroups.ids(claim.cgroup, file)) != wanted:
                    found.append(f"its {file} is {listed or 'empty'}, not {wanted}")
            else:
                now = (cgroups.read(claim.cgroup, file) or "max").split()[0]
                want = (value or "max").split()[0]
                # The kernel rounds a memory limit down to whole pages.
                rounded = (
                    file == "memory.max" and now.isdecimal() and 0 <= int(want) - int(now) < 1 << 16
                )
                if now != want and not rounded:
                    found.append(f"its {file} is {now}, not {want}")
        if claim.fence != "none" and claim.placement.cpus & self.machine.cpus:
            found += filter(None, [self._broken_fence(claim)])
        return found

    def undo(self, claim: Claim, pool: IdSet) -> None:
        """A running cgroup that is not ours may have to keep `pool` as its list of CPUs."""
        assert claim.cgroup
        # A later cgroup of this path is another's, unless our unit properties still shape it.
        ours = claim.cgroup_id in (0, cgroups.id_of(claim.cgroup)) or (
            claim.unit and claim.kind != "process"
        )
        if claim.fence != "none":
            if ours:
                cgroupfs.unfence(claim.cgroup)
            cgroupfs.unlist(claim.cgroup, claim.placement.cpus, self.machine.cpus)
        if claim.kind == "process":
            if ours:
                self._dissolve(claim)
            self._tidy(claim)
        elif ours:
            self._restore(claim, pool)

    def _dissolve(self, claim: Claim) -> None:
        """Sends whatever still runs back to where it came from."""
        assert claim.cgroup
        origin = claim.undo.get("origin") or "/"
        for _ in range(100):  # it may be forking
            if not (pids := cgroups.pids(claim.cgroup)):
                break
            try:
                cgroupfs.move(pids, origin)
            except WriteFailed:  # that cgroup has ended meanwhile
                cgroupfs.move(pids, "/")
        if cgroups.pids(claim.cgroup):
            raise HostCannot(f"processes keep appearing in {claim.cgroup}", "stop the workload")
        if self.manager and claim.unit:
            self.manager.stop(claim.unit)
        else:
            cgroupfs.remove_if_empty(claim.cgroup)

    def _tidy(self, claim: Claim) -> None:
        assert claim.cgroup
        for parent in cgroups.ancestors(claim.cgroup):
            if cgroups.id_of(parent) and not cgroups.keyed(parent, "cgroup.stat").get(
                "nr_descendants"
            ):
                if self.manager and claim.unit:
                    self.manager.stop(parent[1:])
                else:
                    cgroupfs.remove_if_empty(parent)

    def _restore(self, claim: Claim, pool: IdSet) -> None:
        assert claim.cgroup
        before = dict(claim.undo.get("settings", {}))
        before |= {
            file: "max"
            for file, value in before.items()
            if file.startswith("hugetlb") and not value
        }
        # A populated cpuset cannot be emptied, so it is first opened up by explicit lists.
        wide = {"cpuset.mems": str(self.machine.memory_nodes), "cpuset.cpus": str(pool)}
        with suppress(NoSuchUnit):
            if cgroups.id_of(claim.cgroup):
                self.set(
                    claim, {file: cpus for file, cpus in wide.items() if before.get(file) == ""}
                )
                self.set(claim, before)
            elif claim.unit and not claim.unit.endswith(".scope"):
                self.set(claim, self._split(claim, before)[0])
        if claim.unit:
            managed = self._split(claim, before)[0]
            manager.remove_drop_ins(
                claim.unit, managed.keys() - set(claim.undo.get("drop_ins", ()))
            )
        left = cgroups.ids(claim.cgroup, "cpuset.cpus")
        if before.get("cpuset.cpus") == "" and left and left != pool:
            raise HostCannot(
                f"{claim.cgroup} is still confined to CPUs {left}", "see journalctl -e"
            )
