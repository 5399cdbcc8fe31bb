"""A cgroup's lists of CPUs and memory nodes, and the limits that go with a grant."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from numapin.enforce import cgroupfs, held_lists, shared_lists
from numapin.enforce.effect import (
    Effect,
    Scene,
    Sight,
    claims_after,
    is_its_cgroup,
    record_of,
    with_record,
)
from numapin.enforce.scope import Origin
from numapin.enforce.whereabouts import Whereabouts
from numapin.host import cgroups
from numapin.host.limits import PERIOD, amount, overrides
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot, NoSuchUnit
from numapin.model.idset import IdSet
from numapin.model.placement import ORDINARY, Placement
from numapin.model.request import NOTHING

CPUS, MEMS = "cpuset.cpus", "cpuset.mems"
OWNERS_LIMITS = ("cpu.max", "cpu.weight", "memory.max")
LARGEST_PAGE = 1 << 16


class SettingsBefore(NamedTuple):
    settings: Mapping[str, str] = NOTHING  # by cgroup file
    drop_ins: tuple[str, ...] = ()  # the files for which its owner had a run-time drop-in


def _hugetlb_file(page_bytes: int) -> str:
    for unit, shift in (("GB", 30), ("MB", 20)):
        if page_bytes >> shift:
            return f"hugetlb.{page_bytes >> shift}{unit}.max"
    return f"hugetlb.{page_bytes >> 10}KB.max"


def _limits(scene: Scene, placement: Placement) -> dict[str, str]:
    limits = {}
    if placement.quota_millicpus:
        limits["cpu.max"] = f"{max(placement.quota_millicpus, 10) * PERIOD // 1000} {PERIOD}"
    if placement.weight:
        limits["cpu.weight"] = str(placement.weight)
    if scene.config.cap_memory:
        totals = {page: 0 for node in scene.machine.nodes for page in node.hugepages}
        for _, page, size in placement.memory:
            totals[page] = totals.get(page, 0) + size
        if ordinary := totals.pop(ORDINARY, 0):
            limits["memory.max"] = str(ordinary)
        limits |= {_hugetlb_file(page): str(size) for page, size in totals.items()}
    return limits


def _wanted(scene: Scene, claim: Claim) -> dict[str, str]:
    placement, ownership, machine = claim.placement, scene.ownership(claim), scene.machine
    cpus = str(shared_lists.cpus_for(claim, claims_after(scene, claim, claim)))
    if not ownership.cpuset:
        return {}
    if not ownership.memory_nodes:
        return {CPUS: cpus}
    settings = {}
    # Without a list of its own a cgroup follows the kernel's shared pool, at no cost to us.
    # The kernel rewrites a memory policy whenever the list changes, and cannot be made to undo it.
    is_bound = record_of(claim, Whereabouts).bound_to == placement.mems
    is_bound = is_bound and not (claim.replaces and MEMS in claim.replaces.settings)
    if (placement.exclusive or placement.mems != machine.memory_nodes) and not is_bound:
        settings[MEMS] = str(placement.mems)
    if placement.exclusive or placement.cpus != machine.cpus:
        settings[CPUS] = cpus
    if placement.exclusive:
        settings["cpu.max"] = ""
    return settings | _limits(scene, placement) if ownership.limits else settings


def _under(owners: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
    """What is wanted, less the limits that would loosen the owner's. An empty one lifts it."""
    return {
        file: value
        for file, value in wanted.items()
        if file in (CPUS, MEMS) or not value or not overrides(file, owners.get(file, ""), value)
    }


def _list_drift(scene: Sight, claim: Claim, file: str, wanted: IdSet) -> str | None:
    """Offline CPUs and nodes are no drift."""
    tree, cgroup, kind = scene.host.tree, claim.cgroup or "", file.removeprefix("cpuset.")
    present = wanted & (scene.machine.cpus if file == CPUS else scene.machine.memory_nodes)
    actual = cgroups.effective(cgroup, kind, tree)
    # Partitions take their CPUs out of a shared list.
    in_force = actual == present if claim.placement.is_alone or file == MEMS else actual <= wanted
    if present and not in_force:
        return f"its {kind} are {actual}, not {wanted}"
    if (listed := cgroups.ids(cgroup, file, tree)) != wanted:
        return f"its {file} is {listed or 'empty'}, not {wanted}"
    return None


def _limit_drift(scene: Sight, claim: Claim, file: str, value: str) -> str | None:
    now = (cgroups.read(claim.cgroup or "", file, scene.host.tree) or "max").split()[0]
    wanted = (value or "max").split()[0]
    # The kernel rounds a memory limit down to whole pages.
    if (
        file.startswith("memory.")
        and now.isdecimal()
        and 0 <= int(wanted) - int(now) < LARGEST_PAGE
    ):
        return None
    return None if now == wanted else f"its {file} is {now}, not {wanted}"


def _with_owners_changes(scene: Scene, claim: Claim) -> Claim:
    """A limit that the owner has set since the claim is the one to restore."""
    host, cgroup, record = scene.host, claim.cgroup or "", record_of(claim, SettingsBefore)
    files = [file for file in OWNERS_LIMITS if file in record.settings and file in claim.settings]
    if not files or not cgroups.id_of(cgroup, host.tree):
        return claim
    changed = {
        file: now
        for file, now in cgroupfs.current(host, cgroup, claim.unit, files).items()
        if _limit_drift(scene, claim, file, claim.settings[file])
        and amount(now) not in (amount(claim.settings[file]), amount(record.settings[file]))
    }
    if not changed:
        return claim
    drop_ins = tuple(dict.fromkeys((*record.drop_ins, *changed)))
    return with_record(claim, SettingsBefore({**record.settings, **changed}, drop_ins))


class Cpuset(Effect):
    record = SettingsBefore
    changes_cpusets = shows_in_cgroup = True

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        host, cgroup, unit = scene.host, claim.cgroup or "", claim.unit
        claim = claim._replace(settings=_wanted(scene, claim))
        if scene.ownership(claim).cgroup:
            brought = record_of(claim, Origin).origin_limits
            return claim._replace(settings={**brought, **_under(brought, claim.settings)})
        earlier = record_of(claim.replaces, SettingsBefore)
        untouched = [file for file in claim.settings if file not in earlier.settings]
        before = cgroupfs.current(host, cgroup, unit, untouched)
        if CPUS in before and cgroup in held_lists.held_lists(host.tree, scene.saved):
            before[CPUS] = ""
        drop_ins = list(earlier.drop_ins)
        if host.systemd and unit:
            drop_ins += host.systemd.drop_ins(unit, cgroupfs.through_systemd(unit, before))
        before |= {file: was for file, was in earlier.settings.items() if file in claim.settings}
        claim = claim._replace(settings=_under(before, claim.settings))
        before = {file: before[file] for file in claim.settings}
        return with_record(claim, SettingsBefore(before, tuple(drop_ins)))

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        if claim.state == "active" and (changed := _with_owners_changes(scene, claim)) != claim:
            scene.ledger.put(claim := changed)
        # A scope of ours has started with its settings. Another's unit may have the right values
        # by chance, without the properties that keep them over a reload.
        if not scene.ownership(claim).cgroup or self.drift(scene, claim):
            cgroupfs.configure(scene.host, claim.cgroup or "", claim.unit, claim.settings)
        return claim

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        found = (
            _list_drift(scene, claim, file, IdSet.parse(value))
            if file in (CPUS, MEMS)
            else _limit_drift(scene, claim, file, value)
            for file, value in claim.settings.items()
        )
        return [text for text in found if text]

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        host, cgroup, unit = scene.host, claim.cgroup or "", claim.unit
        goes_whole = scene.ownership(claim).cgroup and not successor
        if goes_whole or not is_its_cgroup(scene, claim):
            return
        claim = _with_owners_changes(scene, claim)
        record, kept = record_of(claim, SettingsBefore), successor.settings if successor else {}
        before = {f: record.settings.get(f, "") for f in claim.settings if f not in kept}
        managed = cgroupfs.through_systemd(unit, before)
        pool = held_lists.pool_of(scene, cgroup, claims_after(scene, claim, successor))
        with suppress(NoSuchUnit):
            if cgroups.id_of(cgroup, host.tree):
                # A populated cpuset cannot be emptied, so it is first opened up by explicit lists.
                wide = {MEMS: str(scene.machine.memory_nodes), CPUS: str(pool)}
                opened = {file: ids for file, ids in wide.items() if before.get(file) == ""}
                if CPUS in opened:
                    held_lists.leave_behind(scene, cgroup, pool)
                cgroupfs.configure(host, cgroup, unit, opened)
                cgroupfs.configure(host, cgroup, unit, before)
            elif host.systemd and unit and managed and not unit.endswith(".scope"):
                host.systemd.set(unit, managed)
        if host.systemd and unit:
            # Left in place, they would override edits to the unit until the next boot.
            host.systemd.remove_drop_ins(unit, managed.keys() - set(record.drop_ins))
        left = cgroups.ids(cgroup, CPUS, host.tree)
        if before.get(CPUS) == "" and left and left != pool:
            raise HostCannot(f"{cgroup} is still confined to CPUs {left}", "see journalctl -e")
