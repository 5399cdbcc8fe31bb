"""DPDK's arguments, for a plan on a snapshot."""

import pytest

MOUNTS = """hugetlbfs /dev/hugepages hugetlbfs rw,relatime,pagesize=2M 0 0
nodev /var/lib/kubelet/pods/a/huge hugetlbfs rw,pagesize=1024M 0 0
nodev /dev/hugepages-1048576 hugetlbfs rw,pagesize=1024M 0 0"""


@pytest.fixture
def arguments(cli, machine):
    machine.times(2, cores=4, threads=1, memory=16 << 30, pages={2 << 20: 64, 1 << 30: 2})
    return lambda flags: " ".join(
        cli("env --json --format dpdk --from", machine.root, flags).json["arguments"]
    )


def test_each_size_of_page_comes_from_its_own_mount_or_from_none(arguments, machine):
    assert "--huge-dir /dev/hugepages1G --huge-unlink" in arguments("--cpus 1 --hugepages 1Gi=1Gi")
    machine.put("proc/mounts", MOUNTS)
    assert "--huge-dir /dev/hugepages " in arguments("--cpus 1 --hugepages 2Mi=8Mi")
    larger = arguments("--cpus 1 --hugepages 1Gi=1Gi --secondary-processes")
    assert "--huge-dir /dev/hugepages-1048576 --file-prefix" in larger
    assert "--huge-dir" not in arguments("--cpus 1 --hugepages 1Gi=1Gi --hugepages 2Mi=8Mi")


def test_a_plan_that_is_refused_prints_nothing(arguments, cli, machine):
    refused = cli("env --cpus 99 --from", machine.root)
    assert (refused.status, refused.out) == (1, "")


def test_memory_is_listed_by_the_id_of_each_node(cli, machine):
    machine.times(2, pages={2 << 20: 64}).nic("far", 1, 8)
    nodes = machine.root / "sys/devices/system/node"
    (nodes / "node1").rename(nodes / "node8")
    printed = cli("env --format dpdk --cpus 1 --hugepages 2Mi=8Mi --near far --from", machine.root)
    assert "--socket-mem 0,0,0,0,0,0,0,0,8 --socket-limit 1,1,1,1,1,1,1,1,8 " in printed.out
