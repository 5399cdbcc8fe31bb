"""Grows a node's hugepage pool to what is granted, and shrinks it back."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from numapin.enforce.effect import HostWideEffect, Scene, Sight, claims_after
from numapin.host.memory_use import hugepages_taken
from numapin.host.sysfs import NODES
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.quantity import format_bytes

SECTION = "hugepages"


class PoolId(NamedTuple):
    node: int
    page_bytes: int

    def file(self, name: str) -> str:
        return f"{NODES}/node{self.node}/hugepages/hugepages-{self.page_bytes >> 10}kB/{name}"


class Grown(NamedTuple):
    """In pages."""

    original: int
    used_by_others: int


def _load(scene: Scene) -> dict[PoolId, Grown]:
    saved = scene.saved.get(SECTION).items()
    return {PoolId(*map(int, key.split())): Grown(*counts[:2]) for key, counts in saved}


def _save(scene: Scene, grown: dict[PoolId, Grown]) -> None:
    scene.saved.put(SECTION, {f"{node} {page}": list(one) for (node, page), one in grown.items()})


def _count(scene: Scene, pool: PoolId, file: str) -> int:
    return int(scene.host.tree.read(pool.file(file)) or 0)


def _granted_and_taken(scene: Scene, claims: Sequence[Claim]) -> tuple[Counter[PoolId], ...]:
    granted, taken = Counter[PoolId](), Counter[PoolId]()
    for claim in claims:
        idle_but_held = claim.state == "idle" and scene.ownership(claim).pages_while_idle
        if (pages := claim.placement.hugepages) and (claim.in_force or idle_but_held):
            for node, page, size in pages:
                granted[PoolId(node, page)] += size // page
            for node, page, size in hugepages_taken(
                scene.host.tree, scene.cgroup_now(claim), pages
            ):
                taken[PoolId(node, page)] += size // page
    return granted, taken


def _resize(scene: Scene, claims: Sequence[Claim]) -> dict[PoolId, tuple[int, int]]:
    """Returns, for each pool that we may grow, the pages that it had and those that it needs."""
    limits, grown = scene.config.grow_hugepages, _load(scene)
    if not limits and not grown:
        return {}
    granted, taken = _granted_and_taken(scene, claims)
    sizes = {}
    for pool in sorted({pool for pool in granted if pool.page_bytes in limits} | grown.keys()):
        total = _count(scene, pool, "nr_hugepages")
        original = grown[pool].original if pool in grown else total
        others = max(total - _count(scene, pool, "free_hugepages") - taken[pool], 0)
        needed = others + granted[pool]
        most = max(limits.get(pool.page_bytes, 0) // pool.page_bytes, total)
        if (size := max(original, min(needed, most))) != total:
            _save(scene, grown := grown | {pool: Grown(original, others)})
            scene.host.write(pool.file("nr_hugepages"), size)
        if size == original:
            _save(scene, grown := {other: one for other, one in grown.items() if other != pool})
        sizes[pool] = total, needed
    return sizes


def _named(pool: PoolId, count: int) -> str:
    return f"{count} {format_bytes(pool.page_bytes)} hugepages"


class HugepagePools(HostWideEffect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        has_them_now = claim.cgroup is not None or scene.ownership(claim).pages_while_idle
        return bool(claim.placement.hugepages) and has_them_now

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        return [
            f"node {pool.node} had {had} of the {_named(pool, needed)} that it needs"
            for pool, (had, needed) in _resize(scene, claims).items()
            if had < _count(scene, pool, "nr_hugepages")
        ]

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        own = {PoolId(node, page) for node, page, _ in claim.placement.hugepages}
        for pool, (_, needed) in _resize(scene, claims_after(scene, claim, claim)).items():
            if pool in own and (reached := _count(scene, pool, "nr_hugepages")) < needed:
                raise HostCannot(
                    f"node {pool.node} could give only {reached} of {_named(pool, needed)}",
                    "its memory is full or fragmented; set the pages aside at boot",
                )
        return claim
