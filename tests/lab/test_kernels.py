"""A claim, its verification and its release on every kernel. docs/kernels.md has the outcome."""

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import PEER, PF

KERNELS = {
    "linux5.10": "^5\\.10\\.",
    "debian12": "^6\\.1\\.",
    "two-node": "^6\\.12\\.",
    "real-time": "-rt-",
    "linux7.3": "^7\\.",
    "arm64": "arm64",
}
pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.shapes(*KERNELS)]
NO_ACCESSED_BITS = {
    "linux5.10": "this kernel has no DAMON",
    "debian12": "this kernel has no DAMON",
    "linux7.3": "damon_stat has DAMON to itself",
}


def test_a_run_is_fenced_verified_and_released(host, shape):
    host.run(f"uname -r | grep -qE -e '{KERNELS[shape]}'")
    neighbour, before = host.spawn("n", "pin 0 ready sleep"), host.state()
    steps = f"receive buffer 8 ready wait pages 3000 send {PEER} 200 ready sleep"
    pid = host.start_placed("w", f"--cpus 2 --vf {PF}=1", steps)
    cpus = host.cpus("w")
    assert host.mask(pid) == cpus and host.claim("w")["fence"] == "root"
    for other in (
        "1",
        "$(pgrep khugepaged || echo 2)",
        f"$(pgrep kswapd{host.shape.nic_nodes[1]})",
    ):
        assert not host.mask(other) & cpus

    host.connect(host.netdev("w"))
    load = f"rm /run/test/w; kill -USR1 {pid}; until [ -s /run/test/w ]; do sleep 0.1; done"
    load += "; ip netns exec peer workload send 192.0.2.1 50"
    report = host.verify("w", load)["w"]
    assert report.view["verdict"] == "ok" and report.view["not_measured"] == 0, report
    assert report["allocations"]["evidence"]["local_pages"] >= 3000
    assert report.flow("sent")["packets"] == 200 and report.flow("read")["packets"] == 50

    host.end("w")
    host.assert_as_it_was(before)
    assert host.mask(neighbour) == IdSet.of([0])


def test_an_adopted_unit_is_fenced_and_its_remote_memory_is_found(host, shape):
    pid = host.service("a", "buffer 16 ready wait move 0 0 ready read 1")
    everything = host.mask(pid)
    placed = host.numapin(f"place a --unit test-a --cpus 2 --near {PF}")
    assert not host.mask(1) & IdSet.parse(placed["cpus"])
    if host.shape.has_remote_partitions:
        assert placed["fence"] == "partition" and not placed["stayed_behind_bytes"]["anonymous"]
    else:
        assert placed["fence"] == "narrowing" and "no remote partitions" in placed["warnings"][0]

    host.run(f"""systemctl set-property --runtime test-a AllowedMemoryNodes=0,{placed["mems"]}
        rm /run/test/a; kill -USR1 {pid}; until [ -s /run/test/a ]; do sleep 0.1; done""")
    if host.shape.is_arm:  # the emulator's TLB can grow to hold every page, and they then look cold
        flush = f"while echo 4 > /proc/{pid}/clear_refs; do sleep 0.1; done"
        host.run(f"systemd-run -q --unit test-flush sh -c '{flush}'")
    access = (report := host.verify("a", seconds=4)["a"])["access"]
    assert report.failed.keys() >= {"cpuset", "memory"}
    if words := NO_ACCESSED_BITS.get(shape):
        assert access["verdict"] == "not measured" and words in access["summary"]
        (check,) = (c for c in host.numapin("doctor")["checks"] if c["name"] == "access")
        assert check["state"] == "limited" and words in check["summary"]
    else:
        assert access["verdict"] == "failed", access

    host.numapin("release a")
    assert host.mask(pid) == everything == host.mask(1)


def test_a_pin_by_hand_is_judged_by_the_node_of_the_file_that_it_reads(host):
    last = host.shape.nodes - 1
    cpu = last * host.shape.cores_per_node * host.shape.threads
    for node, verdict in ((0, "failed"), (last, "ok")):
        host.run(f"numactl -m {node} dd if=/dev/zero of=/run/test/data{node} bs=1M count=4")
        pid = host.spawn("r", f"reopen /run/test/data{node} ready sleep", f"taskset -c {cpu}")
        report = host.verify_pid(pid)
        host.run(f"kill {pid}")
        assert report["access"]["verdict"] == verdict, report


def test_an_isolated_partition_is_made_or_said_to_be_lacking(host, shape):
    host.configure('[cpu]\npartition = "isolated"')
    before, placed = host.state(), host.run("numapin run --json --cpus 2 -- true").err
    if shape == "linux5.10":
        assert '"partition": "root"' in placed and "no isolated partitions" in placed
    else:
        assert '"partition": "isolated"' in placed
    host.assert_as_it_was(before)
