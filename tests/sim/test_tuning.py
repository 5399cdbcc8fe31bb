"""Cores and settings for one workload."""

import pytest

from numapin.model.idset import IdSet
from numapin.model.scheduling import Scheduling
from tests.sim import invariants
from tests.sim.hardware import GOVERNOR, LATENCY
from tests.sim.server import PF, Server

ids = IdSet.parse
TUNED = "--wake-latency 10us --governor performance --scheduler rr:20"


def tuned_cpus(server):
    files = server.host.hardware.cpu_files
    return [
        IdSet.of(cpu for (cpu, file), value in files.items() if (file, value) == wanted)
        for wanted in ((LATENCY, "10"), (GOVERNOR, "performance"))
    ]


@pytest.mark.parametrize("linux", ["6.12", "6.1"])
def test_idle_siblings_are_nobodys_and_follow_each_change(linux):
    with Server(linux=linux) as server:
        other, before = server.host.spawn(), server.state()
        process = server.place("w", "--cpus 2 --option idle-siblings")
        for line, cpus, idle in (
            ("status w", "2,4", "3,5"),
            ("update w --cpus 3", "2,4,6", "3,5,7"),
            ("move w", "8,10,12", "9,11,13"),
        ):
            server.numapin(line)
            assert (process.mask, server.status()["w"]["idle_cpus"]) == (ids(cpus), idle)
            assert other.mask == server.host.hardware.cpus - ids(cpus) - ids(idle)
        assert server.numapin(f"plan --cpus 2 --near {PF}")["workloads"][0]["cpus"] == "14-15"
        server.host.cgroups.write("/numapin_idle_w", "cpuset.cpus.partition", "member")
        assert "idle CPUs 9,11,13 can be used" in server.status()["w"]["reason"]
        server.reconcile()
        invariants.assert_in_force(server, server.claims()["w"])
        server.numapin("release w")
        assert not server.changes_since(before)


def test_shared_cpus_are_those_of_its_node_that_nobody_has(server):
    process = server.place("w", f"--cpus 2 --near {PF} --shared-cpus")
    view = server.status()["w"]
    assert (view["cpus"], view["shared_cpus"], view["fence"]) == ("8-9", "10-15", "narrowing")
    assert "also uses shared CPUs" in view["warnings"][0]
    server.place("x", f"--cpus 5 --near {PF}")
    variables = server.numapin("env w")["environment"]
    assert process.mask == ids("8-9,15") and variables["NUMAPIN_SHARED_CPUS"] == "15"
    assert variables["NUMAPIN_DPDK_ARGS"].startswith("--lcores 0@(15),1@8,2@9 ")
    server.numapin(f"plan --cpus 1 --near {PF}", status=1)
    for claim in server.claims().values():
        invariants.assert_in_force(server, claim)


def test_settings_are_read_back_repaired_and_follow_a_move(server):
    process = server.place("w", f"--cpus 2 {TUNED}")
    assert tuned_cpus(server) == [process.mask] * 2 and process.scheduling == Scheduling(2, 20)
    server.host.hardware.write_cpu_file(process.mask.first, GOVERNOR, "powersave")
    process.scheduling = Scheduling()
    server.reconcile()
    (repaired,) = server.told("repaired")
    assert "is powersave, not performance" in repaired and "is other, not rr:20" in repaired
    kernels = server.host.kernel_threads["rcuc/8"]
    for node, priority in ((1, 21), (0, 1)):
        server.numapin(f"move w --to {node}")
        assert tuned_cpus(server) == [process.mask] * 2 and process.scheduling == Scheduling(2, 20)
        assert kernels.scheduling == Scheduling(1, priority)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--cpus 1 --governor performance", 3, "shares its frequency with CPU 3"),
        ("--cpus 2 --governor ondemand", 3, "lacks it"),
        ("--cpus 2 --partition isolated", 3, "cannot have its isolated partition"),
        ("--cpus 2 --scheduler fifo:50", 3, "no real-time throttling"),
        ("--cpus 2 --scheduler fifo:99", 2, "not a scheduling policy"),
        ("--cpus 2 --wake-latency 10", 2, "not a whole number of microseconds"),
        ("--cpus 500m --scheduler fifo:1", 2, "needs exclusive CPUs"),
        ("--cpus 2 --shared-cpus --partition root", 2, "cannot go with shared-cpus"),
        ("--cpus 2 --shared-cpus --scheduler rr:1", 2, "would starve"),
        ("--cpus 2 --core-kind efficiency", 1, "there are none"),
    ],
)
def test_what_cannot_be_had_is_refused_with_the_reason(flags, status, words):
    with Server(linux="5.10") as server:
        server.host.tree.put("proc/sys/kernel/sched_rt_runtime_us", "-1")
        pid, before = server.host.spawn().pid, server.state()
        assert words in server.numapin(f"place w --pid {pid} {flags}", status)["error"]
        assert not server.changes_since(before) and not server.claims()


def test_a_container_and_a_pod_with_crios_annotations_get_their_settings(server):
    process = server.container("c", cpus=2, **{"wake-latency": "10us", "scheduler": "fifo:5"})
    assert tuned_cpus(server)[0] == process.mask and process.scheduling == Scheduling(1, 5)
    server.host.kill(process)
    pod = server.pod("p", 2.5)._replace(
        annotations={
            "cpu-load-balancing.crio.io": "disable",
            "cpu-c-states.crio.io": "max_latency:10",
            "cpu-freq-governor.crio.io": "performance",
            "cpu-shared.crio.io/another": "enable",
        }
    )
    server.pod_container(pod, "sidecar", 0.5)
    process, _ = server.pod_container(pod, "main", 2)
    assert tuned_cpus(server) == [process.mask] * 2 and process.cgroup.partition == "isolated"


def test_a_cpu_that_shares_a_core_with_the_reserved_one_is_granted_last(server):
    assert server.numapin("plan --cpus 1 --rule kubelet")["workloads"][0]["cpus"] == "1"
    granted = [server.place(f"w{n}", "--cpus 1").mask for n in range(15)]
    assert granted[-1] == ids("1")
