"""Removes the files in which an ended DPDK process has left its hugepages."""

import re

from numapin.enforce.effect import Effect, Scene, Sight
from numapin.host import hugetlbfs
from numapin.model.claim import Claim


def _remove(scene: Scene, claim: Claim) -> None:
    """Pages that a process still maps are freed when it ends."""
    tree = scene.host.tree
    for folder in (path.lstrip("/") for path in hugetlbfs.mounts(tree).values()):
        for name in tree.names(folder):
            if re.fullmatch(rf"{re.escape(claim.name)}map_\d+", name):
                scene.host.put_file(f"{folder}/{name}", None)


class DpdkFiles(Effect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return bool(claim.cgroup) and claim.request.secondary_processes

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        return claim

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        if not successor and not scene.is_running(claim):
            _remove(scene, claim)

    def end_run(self, scene: Scene, claim: Claim) -> Claim:
        _remove(scene, claim)
        return claim
