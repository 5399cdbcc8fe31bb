"""A lived-in host, and one story for each way in which a workload is placed and ends."""

from numapin.model.idset import IdSet
from numapin.model.scheduling import Scheduling
from tests.sim.server import FAR_PF, PF, Server

CONFIG = f"""
[memory]
cap = true
weights = {{ normal = 3 }}
grow-hugepages = {{ 2Mi = "256Mi" }}
[pools.bound]
pf = "{PF}"
bind = "vfio-pci"
vlan = 42
[pools.tagged]
pf = "{FAR_PF}"
mac = "stable"
"""
EVERYTHING = "--cpus 2 --memory 64Mi --hugepages 2Mi=16Mi --vf bound=1"
HOSTS = {
    "6.12": {},
    "6.1": {"linux": "6.1"},
    "5.10": {"linux": "5.10"},
    "6.8": {"linux": "6.8"},
    "7.3": {"linux": "7.3"},
    "6.12 without systemd": {"with_systemd": False},
    "6.1 without systemd": {"linux": "6.1", "with_systemd": False},
}
STORIES = {}


def lived_in(config=CONFIG, **host):
    """It has irqbalance, RPS, a process with a mask of its own, and a shared workload on each node."""
    server = Server(config, **host)
    server.host.start_irqbalance(IdSet.of([1]))
    server.host.spawn().own_mask = IdSet.of([0])
    server.host.network.named(FAR_PF).interface.queues["rx-0/rps_cpus"] = IdSet.parse("2-15")
    if server.host.systemd:
        server.service("neighbour")
        server.numapin(f"place neighbour --unit neighbour --cpus 500m --near {PF}")
    server.place("web", f"--cpus 500m --near {FAR_PF}")
    return server


def story(*hosts):
    """A story prepares the host, and returns how "w" is placed and how it is made to end."""

    def register(function):
        for host in hosts:
            STORIES[f"{function.__name__} on {host}"] = function, HOSTS[host]
        return function

    return register


def release(server):
    return lambda: server.command("release w")


@story(*HOSTS)
def a_process(server):
    pid = server.host.spawn().pid
    return lambda: server.command(f"place w --pid {pid} {EVERYTHING}"), release(server)


@story("6.12", "6.1", "7.3", "6.12 without systemd")
def a_tuned_process(server):
    process = server.host.spawn()
    process.scheduling = Scheduling(3, 0)
    request = f"--cpus 2 --near {PF} --option idle-siblings --partition isolated"
    request += " --wake-latency 0us --governor performance --scheduler fifo:50"
    return lambda: server.command(f"place w --pid {process.pid} {request}"), release(server)


@story("6.12", "6.1")
def a_dpdk_process_that_is_killed(server):
    process = server.host.spawn()
    request = "--cpus 2 --shared-cpus --hugepages 2Mi=8Mi --secondary-processes"

    def kill():
        server.host.tree.put("dev/hugepages/wmap_0", "")
        server.host.kill(process)
        server.reconcile()

    return lambda: server.command(f"place w --pid {process.pid} {request}"), kill


@story("6.12")
def a_weighted_process(server):
    pid = server.host.spawn().pid
    request = "--cpus 2 --memory-policy weighted"
    return lambda: server.command(f"place w --pid {pid} {request}"), release(server)


@story("6.12")
def a_shared_process_with_a_vf(server):
    pid = server.host.spawn().pid
    return lambda: server.command(f"place w --pid {pid} --cpus 500m --vf tagged=1"), release(server)


@story("6.12", "6.1")
def an_adopted_unit(server):
    server.service("w", **{"cpu.max": "50000 100000"})
    return lambda: server.command(f"place w --unit w {EVERYTHING}"), release(server)


@story("6.12", "6.1")
def a_unit_that_is_pinned_elsewhere(server):
    process = server.service("w")
    process.own_mask, process.size = IdSet.parse("4-5"), 64 << 20
    return lambda: server.command(f"place w --unit w --cpus 2 --near {PF}"), release(server)


@story("6.12", "6.1 without systemd")
def a_plain_cgroup(server):
    server.host.cgroups.get("/").enabled.discard("cpuset")  # as until a unit wants it
    server.host.spawn("/plain")
    return lambda: server.command("place w --cgroup /plain --cpus 2"), release(server)


@story("6.12", "6.1")
def a_declared_unit(server):
    def end():
        server.stop("w")
        server.command("release w")

    def start():
        server.declare("w", "cpus = 2\nvfs = { bound = 1 }")
        server.start("w")

    return start, end


@story("6.12")
def a_container(server):
    def start():
        server.container("c", name="w", cpus=2, vfs="tagged=1")

    return start, release(server)


@story("6.12")
def a_pods_container(server):
    pod = server.pod("p", 2)
    return lambda: server.pod_container(pod, "w", 2), lambda: server.command("release default_p_w")


@story("6.12")
def a_vm(server):
    def start():
        spec = "hw:cpu_policy=dedicated,hw:mem_page_size=2MB"
        if not server.command(f"place w --cpus 2 --memory 64Mi --spec {spec}").status:
            server.start_domain("w")
            server.command("place w --domain w")

    return start, release(server)
