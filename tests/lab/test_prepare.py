"""From a fresh guest to DPDK under systemd, as docs/how-to/dpdk.md has it, and back."""

import pytest

from tests.lab.host import PF

pytestmark = [pytest.mark.lab, pytest.mark.slow]

CONFIG = f'[pools.fronthaul]\npf = "{PF}"\ncreate-vfs = 4\nbind = "vfio-pci"\n'
UPF = """unit = "test-upf.service"
cpus = 2
hugepages = { 1Gi = "1Gi" }
vfs = { fronthaul = 1 }
secondary-processes = true
"""
SMALL = (
    'unit = "test-small.service"\ncpus = 2\nhugepages = { 2Mi = "128Mi" }\nvfs = { fronthaul = 1 }'
)
UNIT = """[Service]
TimeoutStartSec=5min
ExecStart=stdbuf -oL dpdk-testpmd $NUMAPIN_DPDK_ARGS -- --total-num-mbufs=2048 --stats-period 5
"""
SETTINGS = f"""cd /proc/sys; cat kernel/numa_balancing vm/stat_interval; grep hugetlbfs /proc/mounts
    cat /sys/devices/system/node/node*/hugepages/*/nr_hugepages /sys/class/net/{PF}/device/sriov_numvfs
    ls -d /sys/bus/pci/drivers/vfio* || true
    find /etc/default /etc/sysctl.d /etc/modules-load.d /etc/systemd/system ! -name 'test-*' | sort"""
# The emulated IOMMU does not remap interrupts.
UNSAFE = "vfio_iommu_type1.allow_unsafe_interrupts=1"


def declare(host, name, request):
    host.write(f"/etc/numapin/workloads.d/{name}.toml", request)
    host.write(f"/etc/systemd/system/test-{name}.service", UNIT)


def start(host, name):
    failed = f"journalctl -qu test-{name} -u numapin -n 30; exit 1"
    host.run(f"ip link set {PF} up; systemctl start test-{name} || {{ {failed}; }}", timeout=400)
    host.run(
        f"""until journalctl -qu test-{name} -I | grep -q 'NIC statistics'; do
            systemctl -q is-active test-{name} || {{ {failed}; }}; sleep 2
        done""",
        timeout=300,
    )
    return int(host.run(f"systemctl show -P MainPID test-{name}").out)


def page_sizes(host, pid):
    return set(host.run(f"grep ' huge ' /proc/{pid}/numa_maps | grep -o 'kB=[0-9]*'").out.split())


@pytest.mark.shapes("fresh", "fresh-three")
def test_one_request_takes_a_fresh_guest_to_a_verified_testpmd(host, shape):
    host.wait_for(f"[ -e /sys/class/net/{PF} ]")
    before = host.run(SETTINGS).out
    host.configure(CONFIG)
    declare(host, "upf", UPF)
    if with_two := shape == "fresh":
        declare(host, "small", SMALL)
    applied = host.numapin("prepare --apply", status=1)
    assert applied["needs_reboot"], applied
    words = host.run(". /etc/default/grub.d/numapin.cfg; echo $GRUB_CMDLINE_LINUX").out
    assert words.split() == applied["kernel_arguments"][:-2]  # Debian has the IOMMU on by itself

    host.restart_with(f"{host.shape.kernel_arguments} {UNSAFE} {words}")
    host.run("mkdir -p /run/test; systemctl start numapin")
    if with_two:  # first, while the larger pages are there to be taken
        small = start(host, "small")
        assert page_sizes(host, small) == {"kB=2048"}
        host.run(f"kill -STOP {small}")  # one thread emulates all CPUs, and polling takes it
    pid = start(host, "upf")
    assert page_sizes(host, pid) == {"kB=1048576"}
    if with_two:
        host.run(f"kill -9 {small}; systemctl stop test-small")
    secondary = host.run(
        "numapin exec upf --outside -- sh -c 'dpdk-proc-info $NUMAPIN_DPDK_ARGS -- --stats'",
        timeout=300,
    )
    assert "NIC statistics for port 0" in secondary.out
    assert host.numapin("prepare")["kernel_arguments"] == applied["kernel_arguments"]
    (report,) = host.numapin("verify upf --for 3s")["workloads"]
    checks = {check["name"]: check["verdict"] for check in report["checks"]}
    assert (
        report["verdict"] == checks["hugepages"] == checks["devices"] == checks["intruders"] == "ok"
    )
    print(report["notes"])

    assert "upf uses" in host.numapin("prepare --undo", status=1)["error"]
    host.run(f"kill -9 {pid}; systemctl stop 'test-*'")
    node = host.claim("upf")["placement"]["mems"]
    host.wait_for(
        f"grep -qx 1 /sys/devices/system/node/node{node}/hugepages/hugepages-1048576kB/free_hugepages"
    )
    host.run("systemctl stop numapin")
    assert host.numapin("prepare --undo") == {"changed": True, "needs_reboot": True}
    assert host.run(SETTINGS).out == before


@pytest.mark.shapes("fresh")
def test_an_undo_puts_all_back_after_a_kill(host):
    host.wait_for(f"[ -e /sys/class/net/{PF} ]")
    before = host.run(SETTINGS).out
    host.configure(CONFIG)
    declare(host, "upf", UPF)
    for action, step in (("apply", 2), ("apply", 7), ("undo", 3)):
        if action == "undo":
            host.run("numapin prepare --apply", check=False)
        killed = host.run(
            f"""python3 - <<'END'
import itertools, os
from numapin.cli.main import main
from numapin.enforce.live import LiveHost
steps = itertools.count(1)
def dying(real):
    return lambda *words: os.kill(os.getpid(), 9) if next(steps) == {step} else real(*words)
LiveHost.write, LiveHost.put_file = dying(LiveHost.write), dying(LiveHost.put_file)
main(["prepare", "--{action}"])
END""",
            check=False,
        )
        assert killed.status in (137, -9) and host.run(SETTINGS).out != before, killed
        host.numapin("prepare --undo")
        assert host.run(SETTINGS).out == before
