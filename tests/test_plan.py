"""The planner through its command, on declared machines."""

import random

import pytest

from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.model.config import Config, Pool
from numapin.model.idset import IdSet
from numapin.model.placement import Placement
from numapin.model.request import OPTIONS, POLICIES, RULES, Request
from numapin.plan.conflicts import conflicts, relocated
from numapin.plan.planner import Planner
from tests.machines import GI, Sysfs

GPUS = '[pools.gpu]\ndriver = "nvidia"\n'


def ids(text):
    return IdSet.parse(text)


def test_a_workload_lands_beside_its_vf_and_others_spare_that_node(plan, machine):
    machine.times(2).nic("ens1f0", 1, 0, vfs=2)
    assert plan("--cpus 2").first["mems"] == "1"
    placed = plan("--cpus 2 --memory 1Gi --vf ens1f0=2").first
    assert (placed["cpus"], placed["mems"], placed["devices"]) == (
        "1-2",
        "0",
        ["0000:01:01.0", "0000:01:01.1"],
    )
    assert plan("--cpus 2 --near 01:00.0").first["devices"] == []


def test_pack_and_spread(plan, machine):
    machine.times(2)
    for strategy, mems in (("pack", ["0", "0"]), ("spread", ["1", "0"])):
        view = plan("", "cpus = 2", "cpus = 1", config=f'[topology]\nstrategy = "{strategy}"').json
        assert [workload["mems"] for workload in view["workloads"]] == mems


def test_the_nested_rule_admits_what_the_kubelets_refuses(plan, machine):
    machine.times(2).gpus(0, 1)
    placed = plan("--cpus 2 --device gpu=2", config=GPUS).first
    assert placed["preferred"] and placed["cpus"] == "1-2" and "remote" in placed["reason"]
    refused = plan("--cpus 2 --device gpu=2 --rule kubelet", config=GPUS)
    assert refused.status == 1 and "rule kubelet" in refused.first["reason"]
    assert "let the node sets nest: --rule nested" in refused.first["suggestions"]


def test_shared_workloads_get_a_quota_and_the_pool_with_its_reserved_cpus(plan, machine):
    machine.times(2).nic("eth0", 1, 1)
    view = plan(
        "",
        'cpus = "500m"',
        "cpus = 1.5\nnear = 'eth0'",
        "cpus = 1\nnear = 'eth0'",
        "cpus = 1\ncpu-policy = 'none'",
    ).json
    rows = [
        (w["exclusive"], w["cpus"], w["quota_millicpus"], w["weight"]) for w in view["workloads"]
    ]
    assert rows == [
        (False, "0-3,5-7", 500, 59),
        (False, "5-7", 1500, 138),
        (True, "4", None, None),
        (False, "0-3,5-7", 1000, 100),
    ]
    assert plan("--cpus 500m --option strict-cpu-reservation").first["cpus"] == "1-7"


@pytest.mark.parametrize(
    ("flags", "cpus"),
    [
        ("--cpus 3", "2-4"),
        ("--cpus 4 --option full-pcpus-only", "4-7"),
        ("--cpus 3 --option distribute-cpus-across-cores", "2,4,6"),
        ("--cpus 3 --option prefer-align-cpus-by-uncorecache", "4-6"),
        ("--cpus 10", "2-11"),
        ("--cpus 10 --option distribute-cpus-across-numa", "2,4-12"),
        ("--cpus 3 --option full-pcpus-only", ""),
    ],
)
def test_cpu_options(plan, machine, flags, cpus):
    machine.times(2, cores=4, threads=2, l3_cores=2)
    assert plan(flags).first["cpus"] == cpus


def test_a_workload_overrides_the_hosts_options(plan, machine):
    machine.node(threads=2)
    config = '[cpu]\noptions = ["full-pcpus-only"]'
    refused = plan("--cpus 3", config=config).first
    assert (
        "a core has 2 threads" in refused["reason"] and "ask for 2 CPUs" in refused["suggestions"]
    )
    assert plan("--cpus 3 --option full-pcpus-only=false", config=config).first["admit"]


def test_align_by_socket_admits_two_nodes_of_one_socket(plan, machine):
    for socket in (0, 0, 1, 1):
        machine.node(socket=socket)
    fill = ("cpus = 2\nstrategy = 'spread'",) * 4
    assert not plan("", *fill, "cpus = 4").json["workloads"][-1]["admit"]
    placed = plan("", *fill, "cpus = 4\noptions = ['align-by-socket']").json["workloads"][-1]
    assert placed["preferred"] and placed["mems"] == "2-3"


def test_the_kubelet_rule_minds_distance_only_when_asked(plan, machine):
    for socket in (0, 1, 0):
        machine.node(socket=socket)
    assert plan("--cpus 6").first["mems"] == "0,2"
    assert plan("--cpus 6 --rule kubelet").first["mems"] == "0-1"
    assert plan("--cpus 6 --rule kubelet --option prefer-closest-numa-nodes").first["mems"] == "0,2"


def test_policy_none_does_not_bind_memory(plan, machine):
    machine.times(2)
    placed = plan("--cpus 2 --memory 1Gi --policy none").first
    assert (placed["admit"], placed["preferred"], placed["mems"]) == (True, False, "0-1")


@pytest.mark.parametrize(
    ("cap", "status"), [("16", 0), ("8", 1), ("7", 2), ("8.5", 2), ('"many"', 2), ("true", 2)]
)
def test_the_node_cap(plan, machine, cap, status):
    machine.times(9, cores=2)
    assert plan("--cpus 1").status == 0
    result = plan("--cpus 1", config=f"[topology]\nmax-allowable-numa-nodes = {cap}")
    assert result.status == status and (not status or "max-allowable-numa-nodes" in result.out)


def test_a_machine_of_34_nodes_is_planned(plan, machine):
    machine.times(2, cores=72).times(32, cores=0, memory=0).gpus(1)
    assert plan("--cpus 4 --memory 1Gi --device gpu=1", config=GPUS).first["mems"] == "1"
    refused = plan("--cpus 4 --device gpu=2", config=GPUS).first
    assert not refused["admit"] and refused["optimal"]


def test_four_resources_are_aligned_on_8_nodes(plan, machine):
    machine.times(8, pages={GI: 2}).gpus(5)
    placed = plan("--cpus 2 --memory 1Gi --hugepages 1Gi=2Gi --device gpu=1", config=GPUS).first
    assert (placed["mems"], placed["optimal"]) == ("5", True)


@pytest.mark.parametrize("online", [False, True])
def test_gpu_memory_is_not_ram(plan, cli, machine, online):
    machine.times(2).node(cores=0, memory=96 * GI * online).node(cores=0, memory=0).gpus(0)
    machine.put("proc/driver/nvidia/gpus/0000:c0:00.0/numa_status", "Node:      2")
    assert (
        cli("allocatable --json --from", machine.root).json["capacity"]["memory_bytes"] == 16 * GI
    )
    assert not plan("--memory 20Gi --policy none").first["admit"]
    view = plan("", "cpus = 1\ndevices = { gpu = 1 }", "cpus = 0.5", config=GPUS).json
    assert [workload["mems"] for workload in view["workloads"]] == ["0,2", "0-1"]


def test_a_device_without_a_node_is_not_taken_for_local(plan, machine):
    machine.node().nic("eth0", 1, -1, vfs=1)
    assert plan("--cpus 1 --vf eth0=1").first["preferred"]
    machine.node()
    spec = "--cpus 1 --vf eth0=1 --spec hw:pci_numa_affinity_policy="
    assert (
        "unknown" in plan(spec + "required").first["reason"] and plan(spec + "required").status == 1
    )
    legacy = plan(spec + "legacy").first
    assert legacy["admit"] and not legacy["preferred"] and "unknown" in legacy["warnings"][0]
    placed = plan("--cpus 1 --vf eth0=1", config='[pools.nic]\naddress = "eth0"\nnode = 1').first
    assert placed["preferred"] and placed["mems"] == "1"


def test_hugepages_away_from_the_nic_are_refused_or_warned_of(plan, machine):
    machine.node(memory=32 * GI, pages={GI: (8, 1)}).node(memory=32 * GI, pages={GI: 8}).nic(
        "eth0", 1, 0, vfs=1
    )
    request = "--cpus 1 --vf eth0=1 --hugepages 1G=4G"
    refused = plan(request).first
    assert "node 0 lacks 3 1Gi hugepages" in refused["reason"]
    assert refused["shortages"][0]["held_by"] == ["other processes (7Gi)"]
    assert refused["suggestions"] == [
        "ask for 1 1Gi hugepage",
        "relax the policy: --policy best-effort",
    ]
    placed = plan(request + " --policy best-effort").first
    assert placed["warnings"] == [
        "3Gi of 1Gi hugepages is on node 1, remote from the CPUs on node 0"
    ]


def test_a_small_workload_does_not_block_a_wide_one(plan, machine):
    machine.times(2, memory=8 * 10**9)
    small, wide = 'cpus = 1\nmemory = "256Mi"', 'cpus = 1\nmemory = "9Gi"'
    placed = plan("--policy best-effort", small, wide).json["workloads"][1]
    assert [part["node"] for part in placed["memory"]] == [0, 1]
    assert sum(part["size_bytes"] for part in placed["memory"]) == 9 * GI
    assert "rule kubelet" in plan("--rule kubelet", small, wide).json["workloads"][1]["reason"]


def test_the_shared_pool_never_empties(plan, machine):
    machine.node()
    config = '[cpu]\nreserved = "0"\noptions = ["strict-cpu-reservation"]'
    view = plan("", "cpus = 0.5", "cpus = 3", config=config).json
    assert [workload["admit"] for workload in view["workloads"]] == [True, False]
    assert view["shared_cpus"] == "1-3"
    assert [
        w["admit"] for w in plan("", "cpus = 3", "cpus = 0.5", config=config).json["workloads"]
    ] == [True, False]


def test_a_refusal_names_holders_and_the_workload_to_move(plan, machine):
    machine.times(2).nic("eth0", 1, 1, vfs=1)
    refused = plan("", "name = 'ran'\ncpus = 3\nnear = 'eth0'", "cpus = 2\nvfs = 'eth0=1'").json[
        "workloads"
    ][1]
    assert [
        (s["node"], s["resource"], s["missing"], s["held_by"]) for s in refused["shortages"]
    ] == [
        (1, "cpus", 1, ["ran (4-6)"]),
        (0, "eth0", 1, []),
    ]
    assert [text.split(":")[0] for text in refused["suggestions"]] == [
        "ask for 1 CPU",
        "relax the policy",
        "move ran off this host, or release it",  # it must stay near eth0, so it cannot just move
    ]


def test_iommu_groups_are_never_split(plan, machine):
    machine.node().nic("eth0", 1, 0, vfs=3, groups=[7, 7, 8])
    view = plan("", *["vfs = { eth0 = 1 }"] * 3).json["workloads"]
    assert [len(workload["devices"]) for workload in view] == [1, 2, 0]
    assert "IOMMU group" in view[1]["warnings"][0]


@pytest.mark.parametrize(
    "selector", ['vendor = "0x10DE"', 'class = "03"', 'address = ["c0:00.0"]', 'driver = "nvidia"']
)
def test_pool_selectors(plan, machine, selector):
    machine.times(2).gpus(1).nic("eth0", 1, 0, vfs=1)
    view = plan("", *["devices = { p = 1 }"] * 2, config=f"[pools.p]\n{selector}").json
    assert [workload["devices"] for workload in view["workloads"]] == [["0000:c0:00.0"], []]


@pytest.mark.parametrize(
    "allowed",
    ['groups = [["c0:00.0", "c2:00.0"], ["c1:00.0", "c3:00.0"]]', 'node-sets = ["0,2", "1,3"]'],
)
def test_linked_gpus_are_granted_together(plan, machine, allowed):
    machine.times(4).gpus(0, 1, 2, 3)
    view = plan("", *["cpus = 2\ndevices = { gpu = 2 }"] * 2, config=GPUS + allowed).json
    assert [[address[6] for address in w["devices"]] for w in view["workloads"]] == [
        ["0", "2"],
        ["1", "3"],
    ]
    assert "no group" in plan("--device gpu=3", config=GPUS + allowed).first["reason"]


def test_a_node_without_memory_borrows_the_nearest(plan, machine):
    machine.node(cores=1, socket=0).node(cores=1, socket=1).node(memory=0, socket=1)
    placed = plan("--cpus 4 --memory 1Gi").first
    assert (placed["preferred"], placed["cpus"], placed["mems"], placed["warnings"]) == (
        True,
        "2-5",
        "1",
        ["node 2 has no memory, so its CPUs use that of another node"],
    )


def test_offline_and_boot_isolated_cpus(plan, machine):
    machine.node(cores=8).put("sys/devices/system/cpu/online", "0-2,4-7").put(
        "sys/devices/system/cpu/isolated", "6-7"
    )
    view = plan("", "cpus = 1", "cpus = 3", "cpus = 0.5").json
    assert [workload["cpus"] for workload in view["workloads"]] == ["6", "1-2,4", "0,5"]


def test_mixed_kinds_of_core_are_kept_apart(cli, shared):
    def placed(count):
        return cli(
            f"plan --json --cpus {count} --from", next(shared.glob("machines/20em64t*"))
        ).first

    assert ids(placed(10)["cpus"]) <= ids("0-11") and not placed(10)["warnings"]
    assert "mixed kinds" in placed(14)["warnings"][0]


def test_the_default_reservation_is_obeyed(plan, machine):
    machine.node(memory=4 * GI)
    assert plan("--cpus 3 --memory 2972Mi").first["admit"]
    assert not plan("--cpus 4").first["admit"] and not plan("--memory 2973Mi").first["admit"]
    assert plan("--cpus 1", config='[reservation]\nsystem-cpu = "1"').json["reserved_cpus"] == "0-1"


def test_a_grant_stands_when_totals_shift_and_groups_are_renumbered(tmp_path):
    def planner(name, memory, group):
        root = (
            Sysfs(tmp_path / name)
            .times(2, memory=memory)
            .nic("eth0", 1, 1, vfs=1, groups=[group])
            .root
        )
        return Planner(read_machine(Folder(str(root))), Config())

    request = Request("w", 2000, memory_bytes=100 * GI, vfs={"eth0": 1})
    placement = planner("before", 135233794048, 100).attempt(request, [])
    after = planner("after", 135277490176, 125).inventory
    assert conflicts(after, relocated(after, placement), []) == []
    assert "node 1 has" in conflicts(planner("shrunk", 64 * GI, 100).inventory, placement, [])[0]


@pytest.mark.parametrize("seed", range(12))
def test_whatever_is_asked_nothing_is_granted_twice(machine, seed):
    rng = random.Random(seed)
    for node in range(rng.randint(1, 5)):
        memory = 0 if node and rng.random() < 0.2 else 16 * GI
        machine.node(
            rng.randint(2, 6), rng.choice([1, 2]), memory, {GI: 4} if memory else {}, node // 2, 2
        )
    machine.gpus(*(rng.randrange(-1, len(machine.nodes)) for _ in range(5)))
    hardware = read_machine(Folder(str(machine.root)))
    planner, held = Planner(hardware, Config(pools=(Pool("gpu", drivers=("nvidia",)),))), []
    for index in range(80):
        request = Request(
            f"w{index}",
            rng.choice([500, 1000, 2000, 3000, 7000]),
            memory_bytes=rng.randint(0, 20) * GI // 2,
            hugepages={GI: rng.randint(1, 5) * GI} if rng.random() < 0.3 else {},
            devices={"gpu": rng.randint(1, 2)} if rng.random() < 0.3 else {},
            policy=rng.choice(POLICIES),
            rule=rng.choice(RULES),
            options={rng.choice(OPTIONS): True},
        )
        outcome = planner.place(request, held)
        if not isinstance(outcome, Placement):
            assert outcome.reason
            held = rng.sample(held, len(held) * 2 // 3)
            continue
        assert conflicts(planner.inventory, outcome, held) == []
        assert sum(m.size_bytes for m in outcome.memory) == request.memory_bytes + sum(
            request.hugepages.values()
        )
        assert len(outcome.devices) == request.devices.get("gpu", 0)
        assert not outcome.exclusive or len(outcome.cpus) * 1000 == request.millicpus
        assert hardware.local_memory(outcome.cpus) <= outcome.mems
        assert request.policy != "single-numa-node" or len(outcome.mems) == 1
        held.append(outcome.holding())
        exclusive = IdSet.union(holding.cpus for holding in held)
        assert all(share - exclusive for holding in held for share in holding.shares)
