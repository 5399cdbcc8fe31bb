"""Which fast or slow memory did it ask for, and are its pages spread as its policy says?"""

from collections.abc import Mapping

from numapin.host import cgroups
from numapin.host.tiers import WEIGHTS
from numapin.host.tree import LIVE
from numapin.ledger.labels import labelled_claim
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine
from numapin.model.quantity import MI, format_bytes
from numapin.plan.tiers import weight_of
from numapin.verify.check import Check, percent
from numapin.verify.resident import Resident, bytes_by_node

TOLERANCE = 0.2  # of all its pages, by which a node may be off its share
# A weight counts pages of up to 2Mi, and it takes some rounds of those to show the shares.
BYTES_PER_WEIGHT = 4 * 2 * MI


def granted(claim: Claim, machine: Machine) -> IdSet:
    return claim.placement.mems - machine.ram_nodes if claim.request.is_tiered else EMPTY


def granted_to(cgroup: str, machine: Machine) -> IdSet:
    """For a check that reads no ledger. Only root sees a label."""
    claims = (labelled_claim(LIVE, level) for level in (*cgroups.ancestors(cgroup), cgroup))
    return IdSet.union(granted(claim, machine) for claim in claims if claim)


def weights(claim: Claim, machine: Machine, config: Config) -> dict[int, int]:
    """By node. Empty unless all of it is to be interleaved over the same nodes."""
    policy, placement = claim.request.memory_policy, claim.placement
    nodes = machine.without_gpu_nodes(placement.mems)
    if policy not in ("interleave", "weighted") or len(nodes) < 2 or len(placement.ranks) > 1:
        return {}
    if policy == "interleave":
        return dict.fromkeys(nodes, 1)
    return {
        node: weight_of(machine, config, node) or int(LIVE.read(f"{WEIGHTS}/node{node}") or 1)
        for node in nodes
    }


def shares(found: Resident, wanted: Mapping[int, int]) -> Check:
    sizes, all_weights = bytes_by_node(found.of("anonymous")), sum(wanted.values())
    total, least = sizes.total(), all_weights * BYTES_PER_WEIGHT
    due = {node: total * weight / all_weights for node, weight in wanted.items()}
    is_off = any(
        abs(sizes[node] - size) > TOLERANCE * total or sizes[node] < size / 2
        for node, size in due.items()
    )
    check = Check.judged(
        "shares",
        found.coverage,
        is_off and total >= least,
        ", ".join(
            f"node {node} has {percent(sizes[node], total)} for {percent(weight, all_weights)}"
            for node, weight in wanted.items()
        ),
        "start it with numapin run or exec, and see that each of those nodes has room",
    )
    if found.obstacle:
        return check.unless_failed(*found.obstacle)
    if total < least:
        return check.unless_failed(f"it has under {format_bytes(least)} of anonymous memory")
    return check
