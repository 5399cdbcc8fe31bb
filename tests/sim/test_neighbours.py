"""What a neighbour uses is not free, and whoever is refused for it is told its name."""

import pytest

from numapin.model.idset import IdSet
from tests.sim.server import FAR_PF, PF

MI = 1 << 20


def holders(refusal):
    return " ".join(name for shortage in refusal["shortages"] for name in shortage["held_by"])


def planned(server, request, status=0):
    return server.numapin(f"plan {request}", status)["workloads"][0]


@pytest.mark.parametrize("memory", ["--memory 700Mi", ""])
def test_a_node_that_a_neighbour_fills_is_passed_over(server, memory):
    node = int(planned(server, f"--cpus 2 {memory}")["mems"])
    hog = server.service("hog")
    hog.node, hog.size = node, 1800 * MI
    assert planned(server, f"--cpus 2 {memory}")["mems"] == str(1 - node)
    refusal = planned(server, f"--cpus 2 --memory 700Mi --near {(FAR_PF, PF)[node]}", 1)
    assert "hog.service" in holders(refusal)


def test_a_workloads_own_memory_is_not_counted_twice(server):
    first = server.service("first")
    first.node, first.size = 1, 900 * MI
    server.numapin(f"place first --unit first --cpus 2 --memory 900Mi --near {PF}")
    assert planned(server, f"--cpus 2 --memory 500Mi --near {PF}")["admit"]
    first.size = 1900 * MI  # but what it takes beyond its grant is as good as a neighbour's
    assert "first.service" in holders(planned(server, f"--cpus 2 --memory 500Mi --near {PF}", 1))


def test_memory_is_not_moved_to_a_node_without_room_for_it(server):
    hog, large = server.service("hog"), server.service("large")
    hog.node, hog.size, large.size = 1, 1500 * MI, 1000 * MI
    refusal = server.numapin(f"place large --unit large --cpus 2 --near {PF}", 1)
    assert "1000Mi of its memory would move to node 1" in refusal["error"] and large.node == 0


def test_an_exports_generation_does_not_follow_a_neighbours_memory(server):
    hog, generations = server.service("hog"), set()
    for hog.size in (1500 * MI, 1600 * MI):
        generations.add(server.numapin("export")["generation"])
    assert len(generations) == 1


def test_a_process_under_taskset_keeps_its_cpus(server):
    server.host.spawn()
    pinned = server.host.spawn()
    pinned.own_mask = IdSet.parse("8-9")
    assert planned(server, f"--cpus 2 --near {PF}")["cpus"] == "10-11"
    assert f"pid {pinned.pid}" in holders(planned(server, f"--cpus 8 --near {PF}", 1))
    assert server.numapin(f"place own --pid {pinned.pid} --cpus 2")["cpus"] == "8-9"


def test_a_wide_mask_holds_no_cpu_but_its_last(server):
    server.host.spawn().own_mask = IdSet.parse("7-15")
    server.place("a", f"--cpus 8 --near {PF}")
    assert 7 not in IdSet.parse(planned(server, f"--cpus 6 --near {FAR_PF}")["cpus"])


def test_a_wide_mask_that_a_fence_has_cut_is_still_wide(server):
    server.host.spawn().own_mask = IdSet.parse("0-3,8-15")
    server.place("a", f"--cpus 4 --near {PF}")
    assert server.numapin("update a --cpus 8")["cpus"] == "8-15"


def test_a_grant_that_was_asked_for_ahead_yields_to_a_later_pin(server):
    cpus = server.numapin("place c --cpus 2")["cpus"]
    server.host.spawn().own_mask = IdSet.parse(cpus)
    server.plain_container("c")
    assert "pinned by hand" in server.numapin("place c --container c", 1)["error"]


def stack(server, vf):
    vf.interface.stacked = "macvlan mv0"


def open_verbs(server, vf):
    vf.more_files["infiniband_verbs"] = {f"uverbs{vf.number}": {}}
    server.host.spawn().open_files.append(f"/dev/infiniband/uverbs{vf.number}")


def read_packets(server, vf):
    rows = server.host.tree.read("proc/net/packet") or ""
    server.host.tree.put("proc/net/packet", f"{rows}\n0 3 3 0003 {vf.number} 1 0 0 7{vf.number}")
    server.host.spawn().open_files.append(f"socket:[7{vf.number}]")


@pytest.mark.parametrize(
    ("use", "name"), [(stack, "macvlan mv0"), (open_verbs, "RDMA"), (read_packets, "packet socket")]
)
def test_a_vf_that_only_looks_free_is_not_granted(server, use, name):
    *used, free = server.host.network.named(PF).vfs
    for vf in used:
        use(server, vf)
    assert planned(server, f"--cpus 1 --vf {PF}=1")["devices"] == [free.address]
    assert name in holders(planned(server, f"--cpus 1 --vf {PF}=2", 1))


def test_a_mounted_disk_is_not_granted(server):
    server.configure('[pools.disks]\naddress = "0000:41:10.0"')
    disk = server.host.network.functions["0000:41:10.0"]
    disk.interface, disk.more_files = None, {"class": "0x010802", "nvme": {"nvme1": {}}}
    assert planned(server, "--device disks=1")["admit"]
    server.host.tree.put("proc/swaps", "/dev/nvme1n1p2 partition 1 0 -2")
    assert "swap" in holders(planned(server, "--device disks=1", 1))


def test_audit_and_doctor_list_the_same_neighbours(server, monkeypatch):
    monkeypatch.setattr("numapin.verify.doctor._probes", list)
    server.host.tree.put("run/dbus/system_bus_socket", "")
    server.service("hog").size = 1800 * MI
    server.host.spawn()
    remote = server.host.spawn()
    remote.own_mask, remote.node, remote.size = IdSet.parse("2-3"), 1, 30 * MI
    stack(server, server.host.network.named(PF).vfs[0])
    audit, checks = server.numapin("audit", 1), server.numapin("doctor")["checks"]
    others = [
        check["summary"].partition("granted: ")[2] for check in checks if check["name"] == "others"
    ]
    assert others == [one["name"] for one in audit["neighbours"]] and len(others) == 3
    worst = audit["findings"][0]
    assert (worst["subject"], worst["check"]) == (f"workload (pid {remote.pid})", "memory")
