"""Nova's `hw:` keys, resolved into cells. Every id in here is the guest's own."""

from collections.abc import Mapping
from typing import NamedTuple

from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet
from numapin.model.quantity import MI, counted
from numapin.model.request import PCI_POLICY, CpuPolicy, Request

NODES, CPUS, MEMORY = "hw:numa_nodes", "hw:numa_cpus", "hw:numa_mem"
CPU_POLICY, DEDICATED_MASK = "hw:cpu_policy", "hw:cpu_dedicated_mask"
THREAD_POLICY, EMULATOR_POLICY = "hw:cpu_thread_policy", "hw:emulator_threads_policy"
PAGE_SIZE = "hw:mem_page_size"
WORDS = {
    CPU_POLICY: ("shared", "dedicated", "mixed"),
    THREAD_POLICY: ("prefer", "require", "isolate"),
    EMULATOR_POLICY: ("share", "isolate"),
    PCI_POLICY: ("required", "socket", "legacy", "preferred"),
}
PAGE_WORDS = ("small", "large", "any")
MAX_CELLS = 128  # QEMU's own limit


class Wish(NamedTuple):
    """One cell."""

    vcpus: IdSet
    dedicated: IdSet
    memory_bytes: int


class Flavor(NamedTuple):
    cells: tuple[Wish, ...]
    page: str | int  # one of PAGE_WORDS, or a hugepage size in bytes
    threads: str
    emulator: str | None


def id_spec(text: str, every: IdSet = EMPTY) -> IdSet:
    """Nova's lists, in which "^" takes ids out. One that begins so starts from `every`."""
    parts = text.split(",")
    kept = IdSet.parse(",".join(part for part in parts if not part.startswith("^")))
    taken = IdSet.parse(",".join(part[1:] for part in parts if part.startswith("^")))
    return (kept | every if text.startswith("^") else kept) - taken


def _dedicated(spec: Mapping[str, str], every: IdSet, host_policy: CpuPolicy) -> IdSet:
    policy = spec.get(CPU_POLICY, "dedicated" if host_policy == "static" else "shared")
    if (policy == "mixed") != (DEDICATED_MASK in spec):
        raise BadInput(f"{CPU_POLICY}=mixed and {DEDICATED_MASK} go together", "give both")
    if policy == "shared" and (THREAD_POLICY in spec or spec.get(EMULATOR_POLICY) == "isolate"):
        key = THREAD_POLICY if THREAD_POLICY in spec else EMULATOR_POLICY
        raise BadInput(f"{key} needs dedicated CPUs", f"add {CPU_POLICY}=dedicated")
    if policy != "mixed":
        return every if policy == "dedicated" else EMPTY
    mask = id_spec(spec[DEDICATED_MASK], every)
    if not mask or mask == every or not mask <= every:
        raise BadInput(
            f"{DEDICATED_MASK} must be some of the guest's own vCPUs {every}, and not all",
            "it never names host CPUs",
        )
    return mask


def _even(vcpus: int, memory_bytes: int, count: int) -> list[tuple[IdSet, int]]:
    each, rest = divmod(vcpus, count)
    if rest:
        raise BadInput(
            f"{counted(vcpus, 'CPU')} cannot be split evenly over {count} cells",
            f"ask for {vcpus + count - rest}, or give {CPUS}.N and {MEMORY}.N for each cell",
        )
    size, mask = -(-memory_bytes // (count * MI)) * MI, (1 << each) - 1
    return [(IdSet(mask << cell * each), size) for cell in range(count)]


def _listed(request: Request, every: IdSet, count: int) -> list[tuple[IdSet, int]]:
    spec = request.spec
    keys = {f"{stem}.{cell}" for stem in (CPUS, MEMORY) for cell in range(count)}
    if odd := keys ^ {key for key in spec if "." in key}:
        raise BadInput(
            f"{min(odd)} is {'missing' if min(odd) in keys else 'for no cell'}",
            f"set {NODES}, and give both keys for each of the guest's own cells, counted from 0",
        )
    cells = [(id_spec(spec[f"{CPUS}.{n}"]), int(spec[f"{MEMORY}.{n}"]) * MI) for n in range(count)]
    lists = [vcpus for vcpus, _ in cells]
    if IdSet.union(lists) != every or sum(map(len, lists)) != len(every) or not all(lists):
        raise BadInput(
            f"{CPUS}.N must share out the guest's own vCPUs {every}, each to one cell",
            "they never name host CPUs: numapin chooses those",
        )
    total = sum(size for _, size in cells)
    if request.memory_bytes not in (0, total):
        raise BadInput(f"{MEMORY}.N add up to {total // MI}Mi, but memory differs", "leave it out")
    return cells


def flavor_of(request: Request, host_policy: CpuPolicy = "static") -> Flavor:
    spec, (vcpus, fraction) = request.spec, divmod(request.millicpus, 1000)
    if request.containers or fraction or not vcpus:
        raise BadInput("hw: keys need whole CPUs, and not a pod", "give them, like cpus = 4")
    if request.hugepages:
        raise BadInput("hw: keys do not go with hugepages", f"give memory and {PAGE_SIZE}")
    every, count = IdSet((1 << vcpus) - 1), int(spec.get(NODES, 1))
    dedicated = _dedicated(spec, every, request.cpu_policy or host_policy)
    if any("." in key for key in spec):
        cells = _listed(request, every, count)
    else:
        cells = _even(vcpus, request.memory_bytes, count)
    page = spec.get(PAGE_SIZE, "small")
    size = int(page) if page.isdecimal() else 0
    if page != "small" and not cells[0][1]:
        raise BadInput(f"{PAGE_SIZE} needs memory", 'give it, like memory = "4Gi"')
    if size and any(memory % size for _, memory in cells):
        raise BadInput(f"{PAGE_SIZE}: each cell's memory must be whole pages", "round it up")
    return Flavor(
        tuple(Wish(own, own & dedicated, memory) for own, memory in cells),
        size or page,
        spec.get(THREAD_POLICY, "prefer"),
        spec.get(EMULATOR_POLICY),
    )
