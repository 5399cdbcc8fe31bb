"""What others use on a real host is seen, avoided and left as it was."""

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import FAR_PF, PF
from tests.lab.neighbours import NIC, PINNED_BY_CPUSET, PINNED_BY_MASK

pytestmark = pytest.mark.lab


def holders(refusal):
    return " ".join(name for shortage in refusal["shortages"] for name in shortage["held_by"])


def test_every_neighbour_is_named_and_none_is_taken_from(host):
    host.configure(f'[pools.theirs]\npf = "{NIC}"\nbind = "vfio-pci"')
    refusal = host.numapin("plan --cpus 6 --device theirs=2", status=1)["workloads"][0]
    for name in ("neighbour-cpuset", "neighbour-mask", "bond, bridge", "macvlan macvlan7"):
        assert name in holders(refusal)
    free = host.run(f"basename $(readlink /sys/class/net/{NIC}v3/device)").out
    got = host.run("numapin run --cpus 5 --device theirs=1 -- printenv NUMAPIN_CPUS NUMAPIN_VFS")
    assert got.out.split() == ["1-5", free] and {PINNED_BY_MASK, PINNED_BY_CPUSET} == {6, 7}


@pytest.mark.slow
def test_the_daemon_sees_other_namespaces_and_links_that_come_up(host):
    host.run(f"systemctl start numapin; ip link set {FAR_PF}v0 down")
    status, view = host.api("POST", "/v1/plan", {"cpus": 1, "vfs": {NIC: 2}})
    assert "macvlan7" in holders(view["workloads"][0]), (status, view)
    host.start_placed("a", f"--cpus 2 --near {PF}")
    mask = f"/sys/class/net/{FAR_PF}v0/queues/rx-0/rps_cpus"
    try:
        host.run(f"sleep 3; echo 0700 > {mask}; ip link set {FAR_PF}v0 up")
        host.wait_for(f"[ $(cat {mask}) = 0400 ]", 30)
    finally:
        host.end("a")
        host.run(f"echo 0 > {mask}; ip link set {FAR_PF}v0 down")


@pytest.mark.slow
def test_a_node_that_a_service_has_filled_is_not_granted(host):
    free = int(
        host.run(
            "awk '/MemFree|_file|\\(file\\)/ {s += $4} END {print int(s / 1024)}' /sys/devices/system/node/node1/meminfo"
        ).out
    )
    hog = host.service(
        "hog", f"buffer {free - 400} ready sleep", "-p NUMAPolicy=bind -p NUMAMask=1"
    )
    request = "--cpus 2 --memory 700Mi"
    assert "test-hog" in holders(
        host.numapin(f"plan {request} --near {PF}", status=1)["workloads"][0]
    )
    assert host.run(f"numapin run {request} -- printenv NUMAPIN_MEMS").out == "0"
    host.run(f"kill -0 {hog}")


@pytest.mark.shapes("two-node")
def test_a_queue_its_rps_and_kswapd_stay_on_their_node_and_return(host):
    irq = host.run(f"ls /sys/class/net/{FAR_PF}/device/msi_irqs | tail -1").out
    at, rps = f"/proc/irq/{irq}", f"/sys/class/net/{FAR_PF}/queues/rx-0/rps_cpus"
    mask = host.read(f"{at}/smp_affinity_list")
    host.run(f"echo 3 > {at}/smp_affinity_list; echo 0-15 > {at}/smp_affinity_list; echo c > {rps}")
    look = f"cat {at}/smp_affinity_list {at}/effective_affinity_list {rps}; taskset -cp $(pgrep kswapd0) | cut -d: -f2"
    try:
        before = host.run(look).out.split()
        _, fires_on, *rest = host.run(
            f"numapin run --cpus 2 --near {FAR_PF} -- sh -c '{look}'"
        ).out.split()
        assert int(fires_on) in IdSet.parse("0-1,4-7") and rest == ["00f3", "0,1,4-7"]
        assert host.run(look).out.split() == before == ["0-15", "3", "000c", "0-7"]
    finally:
        host.run(f"echo 0 > {rps}; echo {mask} > {at}/smp_affinity_list")
