"""What the host keeps for itself, by the two formulas of Tencent Kubernetes Engine."""

from typing import NamedTuple

from numapin.model.config import Reservation
from numapin.model.quantity import GI, MI

# (up to this much, this many ten-thousandths of it)
Tiers = tuple[tuple[int, int], ...]
REST = 1 << 62
CPU: Tiers = ((1000, 600), (2000, 100), (4000, 50), (REST, 25))
LEGACY_CPU: Tiers = ((4000, 0), (64_000, 250), (128_000, 125), (REST, 50))
LEGACY_CPU_BASE = 100
MEMORY: Tiers = ((4 * GI, 2500), (8 * GI, 2000), (16 * GI, 1000), (128 * GI, 600), (REST, 200))


class Quantities(NamedTuple):
    millicpus: int
    memory_bytes: int


class Allocatable(NamedTuple):
    capacity: Quantities
    reserved: Quantities  # the system's share included
    eviction_bytes: int
    allocatable: Quantities


def _tiered(amount: int, tiers: Tiers) -> int:
    total = floor = 0
    for ceiling, share in tiers:
        total += max(min(amount, ceiling) - floor, 0) * share
        floor = ceiling
    return total


def allocatable(capacity: Quantities, rules: Reservation) -> Allocatable:
    legacy = rules.formula == "tke-legacy"
    millicpus, memory = rules.millicpus, rules.memory_bytes
    if millicpus is None:
        millicpus = -(-_tiered(capacity.millicpus, LEGACY_CPU if legacy else CPU) // 10_000)
        millicpus += LEGACY_CPU_BASE if legacy else 0
    if memory is None:
        memory = _tiered(capacity.memory_bytes, MEMORY) // 10_000 // MI * MI
        memory = memory if legacy else min(memory, (20 * rules.pods + 256) * MI)
    reserved = Quantities(millicpus + rules.system_millicpus, memory + rules.system_memory_bytes)
    eviction = rules.eviction_bytes + int(capacity.memory_bytes * rules.eviction_share)
    left = Quantities(
        max(capacity.millicpus - reserved.millicpus, 0),
        max(capacity.memory_bytes - reserved.memory_bytes - eviction, 0),
    )
    return Allocatable(capacity, reserved, eviction, left)
