"""Seeded hosts and flavors, as values."""

from numapin.model.config import Config, Pool, Reservation
from numapin.model.idset import IdSet
from numapin.model.machine import Core, Device, Machine, Node, PagePool
from numapin.model.placement import Holding, MemoryGrant
from numapin.model.quantity import GI, MI
from numapin.model.request import Request

POOLS = (Pool("a", drivers=("a",)), Pool("b", drivers=("b",)))
NO_MEMORY_KEPT = Reservation(memory_bytes=0, eviction_bytes=0)


def machine_of(nodes, cores, threads, pages=dict, devices=(), per_socket=2, gib=8):
    """Siblings are numbered far apart, as on most servers."""
    total = nodes * cores
    listed = [
        Core(IdSet.of(range(n, total * threads, total)), n // cores, n // cores // per_socket, -1)
        for n in range(total)
    ]
    made = []
    for node in range(nodes):
        pools = {size: PagePool(count, count) for size, count in pages().items()}
        memory = gib * GI + sum(size * pool.total for size, pool in pools.items())
        cpus = IdSet.union(core.cpus for core in listed if core.node == node)
        made.append(Node(node, "ram", cpus, memory, pools))
    distances = tuple(
        tuple(
            10 if a == b else 12 if a // per_socket == b // per_socket else 32 for b in range(nodes)
        )
        for a in range(nodes)
    )
    return Machine(tuple(made), tuple(listed), distances, tuple(devices))


def random_host(rng):
    """A machine, its config, and what is held. Each node keeps its first core for the host."""
    nodes = rng.randint(1, 5)
    devices = [
        Device(f"0000:{n:02x}:00.0", rng.choice([None, *range(nodes)]), driver=rng.choice("ab"))
        for n in range(rng.randint(0, 8))
    ]
    machine = machine_of(
        nodes,
        rng.randint(3, 7),
        rng.choice([1, 2, 2, 4]),
        lambda: {2 * MI: rng.choice([0, 512, 2048]), GI: rng.choice([0, 2, 4])},
        devices,
    )
    reserved = IdSet.union(cores[0].cpus for cores in machine.cores_by_position)
    share = rng.choice([0, 0.2, 0.5])
    held = Holding(
        "earlier",
        IdSet.of(cpu for cpu in machine.cpus - reserved if rng.random() < share),
        tuple(device.pci_address for device in devices if rng.random() < share),
        tuple(MemoryGrant(n, 0, rng.choice([0, 0, 4, 6, 7]) * GI) for n in range(nodes)),
    )
    return machine, Config(reserved_cpus=reserved, reservation=NO_MEMORY_KEPT, pools=POOLS), [held]


def random_guest(rng):
    cells = rng.choice([1, 1, 2, 2, 2, 3, 4])
    sizes = [(rng.randint(1, 5), rng.choice([512, 1024, 2048, 3072])) for _ in range(cells)]
    policy = rng.choice(["dedicated", "dedicated", "dedicated", "shared", "mixed"])
    spec = {"hw:numa_nodes": str(cells), "hw:cpu_policy": policy}
    if rng.random() < 0.6:
        sizes = sizes[:1] * cells
    else:
        first = 0
        for cell, (count, mib) in enumerate(sizes):
            spec[f"hw:numa_cpus.{cell}"] = f"{first}-{first + count - 1}"
            spec[f"hw:numa_mem.{cell}"] = str(mib)
            first += count
    vcpus, mib = map(sum, zip(*sizes, strict=True))
    if policy == "mixed" and vcpus == 1:
        spec["hw:cpu_policy"] = "dedicated"
    elif policy == "mixed":
        spec["hw:cpu_dedicated_mask"] = str(
            IdSet.of(rng.sample(range(vcpus), rng.randint(1, vcpus - 1)))
        )
    whole_gibs = [str(GI)] * all(size % 1024 == 0 for _, size in sizes)
    pinned = policy != "shared"
    for key, values in (
        ("hw:cpu_thread_policy", ["prefer", "require", "require", "isolate"] * pinned),
        ("hw:emulator_threads_policy", ["share", *["isolate"] * 2 * pinned]),
        ("hw:mem_page_size", ["small", "large", "any", str(2 * MI), *whole_gibs]),
    ):
        if values and rng.random() < 0.45:
            spec[key] = rng.choice(values)
    devices = {pool: rng.randint(1, 2) for pool in "ab" if rng.random() < 0.25}
    if devices:
        spec["hw:pci_numa_affinity_policy"] = rng.choice(
            ["required", "socket", "legacy", "preferred"]
        )
    return Request("vm", vcpus * 1000, memory_bytes=mib * MI, devices=devices, spec=spec)
