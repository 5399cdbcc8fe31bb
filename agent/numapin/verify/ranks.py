"""Is each GPU's worker beside its GPU? One that is not would be lost among the others."""

import re
from collections.abc import Collection, Iterator, Sequence

from numapin.host import procfs
from numapin.host.tree import Tree
from numapin.lifecycle.joining import RANK
from numapin.model.config import Thresholds
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Rank
from numapin.verify import memory, resident
from numapin.verify.check import Check, Subject, unmeasured


def _rank_of(pid: int, workload: Collection[int], tree: Tree) -> int | None:
    """Its own, or else an ancestor's, since a new process title overwrites the environment."""
    while pid in workload:
        environment = tree.read(f"proc/{pid}/environ") or ""
        if found := re.search(rf"(?:^|\0){RANK}=(\d{{1,6}})", environment):
            return int(found[1])
        pid = stat.parent if (stat := procfs.stat(pid, tree)) else 0
    return None


def _one(
    name: str,
    rank: Rank,
    own: Subject,
    areas: resident.Areas,
    machine: Machine,
    limits: Thresholds,
    tree: Tree,
) -> Check:
    found = resident.resident(own, machine, {pid: areas[pid] for pid in own.only}, tree)
    checks = list(memory.residency(found, limits))
    worst = min(checks, key=lambda check: ("failed", "not measured", "ok").index(check.verdict))
    evidence = {
        **worst.evidence,
        "device": rank.device,
        "cpus": str(rank.cpus),
        "pids": list(own.only),
    }
    check = worst._replace(
        name=name,
        finding=f"{rank.cpus.named('CPU')}: {worst.finding}",
        cure="let exec bind its memory, with no policy of the worker's own",
        details=(),
        evidence=evidence,
    )
    masks = IdSet.union(procfs.threads_by_mask(procfs.threads_of(own.only, tree), tree))
    if outside := masks - rank.cpus:
        finding = f"it may run on {outside.named('CPU')}, outside its own {rank.cpus}"
        return check._replace(
            is_faulty=True, finding=finding, cure="turn off the launcher's own binding"
        )
    return check


def ranks(
    subject: Subject, machine: Machine, areas: resident.Areas, limits: Thresholds, tree: Tree
) -> Iterator[Check]:
    if len(subject.ranks) < 2:
        return
    pids: dict[int | None, Sequence[int]] = {}
    for pid in areas:
        number = _rank_of(pid, areas, tree)
        pids[number] = [*pids.get(number, ()), pid]
    if pids.keys() <= {None}:
        yield unmeasured(
            "ranks", "no process was started as a rank", "start each with numapin exec --rank"
        )
        return
    for number, rank in enumerate(subject.ranks):
        if number not in pids:
            yield unmeasured(f"rank {number}", f"no process runs for {rank.device}")
            continue
        own = subject._replace(cpus=rank.cpus, devices=(rank.device,), only=tuple(pids[number]))
        yield _one(f"rank {number}", rank, own, areas, machine, limits, tree)
