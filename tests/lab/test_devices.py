"""VFs, hugepages and interrupts."""

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import CGROUPS, PF

pytestmark = pytest.mark.lab
both = pytest.mark.shapes("lived-in", "debian12")
GROW = '[memory]\ngrow-hugepages = { 2Mi = "256Mi" }\n'


def vf_line(host, index=0):
    return host.run(f"ip link show {PF} | grep 'vf {index}'").out


@both
def test_a_vf_is_set_up_as_its_pool_asks_and_put_back(host):
    before, line = host.state(), vf_line(host)
    host.configure(f'[pools.p]\npf = "{PF}"\nmac = "stable"\nvlan = 42')
    seen = host.run(f"""numapin run --name m --vf p=1 -- sh -c '
        cat /sys/class/net/$NUMAPIN_NETDEVS/address; ip link show {PF} | grep "vf 0"
        ip address add 192.0.2.9/24 dev $NUMAPIN_NETDEVS; ip link set $NUMAPIN_NETDEVS up'""")
    mac, during = seen.out.splitlines()
    assert mac.startswith("02:") and mac in during and "vlan 42" in during and not seen.err
    # A VF that had no address gets a random one from its driver.
    assert vf_line(host) == line or (
        "00:00:00:00:00:00" in line and not {mac, "vlan"} & set(vf_line(host).split())
    )
    host.assert_as_it_was(before)


def test_a_vf_that_others_use_is_never_granted(host):
    host.run(f"""ip netns add pod; ip link set {PF}v0 netns pod; ip address add 192.0.2.7/24 dev {PF}v1
        ip link set {PF}v3 name renamed""")
    try:
        host.start_placed("a", f"--vf {PF}=1")
        assert host.netdev("a") == f"{PF}v2"
        host.run(f"ip link set {PF}v2 name moved")
        (shortage,) = (
            s
            for s in host.numapin(f"plan --vf {PF}=2", 1)["workloads"][0]["shortages"]
            if s["node"] == 1
        )
        assert shortage["free"] == 1 and len(shortage["held_by"]) == 3
        assert host.run(f"numapin run --vf {PF}=1 -- printenv NUMAPIN_NETDEVS").out == "renamed"
        host.run(f"ip address show {PF}v1 | grep -q 192.0.2.7")
    finally:
        host.run(f"ip netns delete pod; echo 0 > /sys/class/net/{PF}/device/sriov_numvfs")
        host.prepare()


@both
def test_hugepages_grow_on_the_granted_node_and_cap_the_workload(host):
    before = host.state()
    host.configure(GROW + "cap = true")
    request = f"--cpus 1 --memory 64Mi --hugepages 2Mi=16Mi --near {PF}"
    pid = host.start_placed("h", request, "huge 16 ready sleep")
    assert f"huge anon=8 dirty=8 N{host.shape.nic_nodes[1]}=8 " in host.read(
        f"/proc/{pid}/numa_maps"
    )
    assert host.read(
        f"{CGROUPS}{host.claim('h')['cgroup']}/{{memory,hugetlb.2MB}}.max"
    ).split() == [str(64 << 20), str(16 << 20)]
    assert host.run(f"numapin run {request} -- workload buffer 100", check=False).status != 0
    host.end("h")
    host.assert_as_it_was(before)


@pytest.mark.slow
def test_a_pool_grows_on_top_of_the_pages_that_others_use(host):
    pool = "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages"
    host.run(f"echo 4 > {pool}")
    try:
        host.spawn("other", "huge 8 ready sleep", "numactl -m 1")
        host.configure(GROW)
        pid = host.start_placed(
            "h", f"--hugepages 2Mi=8Mi --near {PF}", "ready wait huge 8 ready sleep"
        )
        host.run("numapin run --cpus 1 -- true")  # which settles the pools again
        assert host.read(pool) == "8"
        host.run(f"rm /run/test/h; kill -USR1 {pid}")
        host.wait_for("[ -s /run/test/h ]", 20)
        host.end("h")
        assert host.read(pool) == "4"
    finally:
        host.clean()
        host.run(f"echo 0 > {pool}")


@pytest.mark.slow
def test_dpdk_starts_from_the_generated_arguments(host):
    before = host.state()
    host.configure(GROW + f'[pools.dpdk]\npf = "{PF}"\nbind = "vfio-pci"')
    # The emulated IOMMU does not remap interrupts.
    host.run(
        "modprobe vfio_iommu_type1; echo 1 > /sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts"
    )
    host.run(
        """
        numapin run --name fwd --cpus 2 --hugepages 2Mi=128Mi --vf dpdk=1 -- sh -c '
            echo $$ > /run/test/fwd
            exec stdbuf -oL dpdk-testpmd $NUMAPIN_DPDK_ARGS -- --total-num-mbufs=2048 --forward-mode=txonly --stats-period 1' \
            > /run/test/fwd.log 2>&1 &
        until grep -q 'TX-packets: [1-9]' /run/test/fwd.log; do kill -0 $! || { cat /run/test/fwd.log; exit 1; }; sleep 1; done""",
        timeout=200,
    )
    log = host.read("/run/test/fwd.log")
    assert "net_e1000_igb_vf" in log or "Port 0 (socket 1)" in log, log
    assert host.numapin("env fwd --format dpdk")["arguments"][:4] == [
        "-l",
        "8-9",
        "--socket-mem",
        "0,128",
    ]
    report = host.verify("fwd")["fwd"]
    assert (
        not report.failed and report["devices"]["verdict"] == report["hugepages"]["verdict"] == "ok"
    )
    assert (
        report["traffic"]["verdict"] == "not measured"
        and "vfio-pci" in report["traffic"]["summary"]
    )
    assert host.numapin("audit")["pinned"][0]["devices"] == report.view["devices"]
    host.run("kill -9 $(cat /run/test/fwd)")
    host.wait_for("[ ! -e /run/numapin/claims/fwd.json ]")
    host.assert_as_it_was(before)


def masks(host):
    lines = host.run("cd /proc/irq; grep . */smp_affinity_list").out.splitlines()
    return {int(line.split("/")[0]): IdSet.parse(line.split(":")[1]) for line in lines}


@pytest.mark.shapes("two-node", "debian12")
def test_irqs_leave_exclusive_cpus_and_unmovable_ones_are_listed(host):
    host.run(f"ip link set {PF}v0 up")
    own = [int(n) for n in host.run(f"ls /sys/class/net/{PF}v0/device/msi_irqs").out.split()]
    host.run(f"echo 0 > /proc/irq/{own[0]}/smp_affinity_list")
    before = host.state()
    host.start_placed("a", f"--cpus 2 --vf {PF}=1")
    cpus, status = host.cpus("a"), host.numapin("status a")["workloads"][0]
    node = IdSet.parse(host.read(f"/sys/devices/system/node/node{status['mems']}/cpulist"))
    now = masks(host)
    assert all(now[irq] <= node - cpus for irq in own)
    still = {irq for irq, mask in now.items() if mask & cpus} - {0, 2}  # the timer and its cascade
    assert still == set(status["unmovable_irqs"]) - {0, 2} != set()
    host.end("a")
    host.assert_as_it_was(before)
    host.run(f"ip link set {PF}v0 down")


BANNED = """python3 -c '
import glob, socket
s = socket.socket(socket.AF_UNIX); s.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
s.connect(glob.glob("/run/irqbalance/*.sock")[0]); s.send(b"setup"); print(s.recv(9999).split()[-1].decode())'"""


@pytest.mark.shapes("two-node")
@pytest.mark.slow
def test_irqbalance_is_told_and_keeps_the_operators_own_ban(host):
    saved = masks(host)
    host.run("""mkdir -p /run/irqbalance
        systemd-run -q --unit test-irqbalance -E IRQBALANCE_BANNED_CPULIST=1 irqbalance --foreground --interval 1""")
    try:
        host.wait_for(f'[ "$({BANNED})" = 00000002 ]')
        host.start_placed("a", f"--cpus 2 --near {PF}")
        host.wait_for(f'[ "$({BANNED})" = 00000302 ]', 40)
        host.end("a")
        host.wait_for(f'[ "$({BANNED})" = 00000002 ]', 40)
    finally:
        host.run("systemctl stop test-irqbalance")
        host.run(
            "; ".join(
                f"echo {m} > /proc/irq/{n}/smp_affinity_list || true" for n, m in saved.items()
            )
        )


@pytest.mark.shapes("two-node")
def test_an_irq_is_never_steered_onto_a_pinned_neighbour(host):
    host.service("neighbour", properties="-p AllowedCPUs=10-14")
    host.run(f"ip link set {PF}v0 up")
    own = host.run(f"ls /sys/class/net/{PF}v0/device/msi_irqs").out.split()
    host.start_placed("a", f"--cpus 2 --vf {PF}=1")
    now = masks(host)
    host.end("a")
    host.run(f"ip link set {PF}v0 down")
    assert {str(now[int(irq)]) for irq in own} == {"15"}


@pytest.mark.slow
@pytest.mark.shapes("two-node")
def test_an_interrupt_returns_although_the_cpu_that_it_was_sent_to_went_offline(host):
    def masks():
        lines = host.run("grep -H . /proc/irq/*/smp_affinity_list").out.split()
        return {line.partition(":")[0]: IdSet.parse(line.partition(":")[2]) for line in lines}

    before = masks()
    host.start_placed("a", f"--cpus 6 --near {PF}")
    sent = {file: cpus for file, cpus in masks().items() if len(cpus) == 1 and cpus != before[file]}
    cpu = max(cpus.first for cpus in sent.values())
    online = f"/sys/devices/system/cpu/cpu{cpu}/online"
    host.run(f"echo 0 > {online}; echo 1 > {online}")
    during = masks()
    assert any(len(during[file]) == 15 for file in sent)
    host.end("a")
    after = masks()
    assert {file: after[file] for file in sent} == {file: before[file] for file in sent}


@pytest.mark.slow
@pytest.mark.shapes("two-node")
def test_interrupts_that_are_born_during_a_grant_get_their_whole_node_afterwards(host):
    masks = f"""for irq in /sys/class/net/{PF}v0/device/msi_irqs/*; do
        cat /proc/irq/${{irq##*/}}/smp_affinity_list; done | sort -u"""
    host.run(f"echo 0 > /sys/class/net/{PF}/device/sriov_numvfs")
    host.start_placed("a", f"--cpus 2 --near {PF}")
    host.run(f"echo 4 > /sys/class/net/{PF}/device/sriov_numvfs; udevadm settle")
    host.run(f"ip link set {PF}v0 up")
    assert host.run(masks).out == "10-15"
    host.end("a")
    after = host.run(f"{masks}; ip link set {PF}v0 down").out
    assert after == "8-15"
