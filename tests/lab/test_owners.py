"""A workload keeps its unit, limits, lifetime and pins, under a real systemd."""

import pytest

from tests.lab.host import CGROUPS, FAR_PF

pytestmark = pytest.mark.lab

AWKWARD = """[Unit]
DefaultDependencies=no
[Service]
Type=exec
Environment=PYTHONHOME=/nowhere LD_PRELOAD=/run/test/broken.so
MemoryMax=8M
TasksMax=2
LimitNOFILE=12
PrivateNetwork=yes
CPUAffinity=12-15
NUMAPolicy=bind
NUMAMask=1
ExecStartPre=/usr/local/bin/workload ready /run/test/saw-${NUMAPIN_CPUS}
ExecStart=/usr/local/bin/workload sleep
"""


def test_a_unit_that_sets_everything_for_itself_starts_inside_its_own_pins(host):
    host.write("/etc/systemd/system/test-u.service", AWKWARD)
    host.write("/etc/numapin/workloads.d/u.toml", 'unit = "test-u"\ncpus = 2')
    host.run("systemctl daemon-reload; systemctl start test-u; [ -e /run/test/saw-12-13 ]")
    assert str(host.mask("$(systemctl show -P MainPID test-u)")) == "12-13"
    assert "dbus" not in host.run("systemctl show -P After test-u").out
    host.numapin("release u")
    assert str(host.mask("$(systemctl show -P MainPID test-u)")) == "12-15"
    host.write("/etc/numapin/workloads.d/u.toml", f'unit = "test-u"\ncpus = 2\nnear = ["{FAR_PF}"]')
    host.run("! systemctl restart test-u && systemctl is-failed test-u")
    host.wait_for(
        "journalctl -u test-u -o cat | xargs -0 | tr -s ' \n' ' ' | grep -q 'itself is pinned to CPUs 12-15'"
    )


@pytest.mark.slow
@pytest.mark.shapes("debian12", "two-node")
def test_a_unit_is_placed_before_the_bus_is_up(host):
    host.write("/etc/systemd/system/test-u.service", "[Service]\nExecStart=workload sleep\n")
    host.write("/etc/numapin/workloads.d/u.toml", 'unit = "test-u"\ncpus = 2')
    try:
        host.run(
            "systemctl daemon-reload; systemctl stop dbus.socket dbus.service; systemctl start test-u"
        )
        host.run("! systemctl is-active dbus.service")
        assert host.mask("$(systemctl show -P MainPID test-u)") == host.cpus("u")
    finally:
        host.run("systemctl start dbus.socket dbus.service")


def test_run_as_a_services_command_stays_in_it(host):
    run = "numapin run --name a --cpus 1 -- workload ready /run/test/a sleep"
    host.run(f"systemd-run -q --unit test-a -p MemoryMax=200M {run}")
    host.wait_for("[ -s /run/test/a ]")
    pid = host.read("/run/test/a")
    assert host.run("systemctl show -P MainPID test-a").out == pid
    assert host.read(f"/proc/{pid}/cgroup") == "0::/system.slice/test-a.service"
    assert host.mask(pid) == host.cpus("a")


@pytest.mark.parametrize(
    "end",
    [
        "systemctl stop test-a",
        pytest.param("systemctl restart test-a", marks=pytest.mark.slow),
        pytest.param("systemctl kill --kill-whom=main -s KILL test-a", marks=pytest.mark.slow),
    ],
)
def test_a_process_that_leaves_a_service_keeps_its_limits_and_ends_with_it(host, end):
    own = "-p MemoryMax=200M -p DevicePolicy=closed -p TimeoutStopSec=2"
    host.run(
        f"systemd-run -q --unit test-a {own} sh -c 'trap \"\" TERM; workload ready /run/test/a sleep & wait'"
    )
    host.wait_for("[ -s /run/test/a ]")
    pid = host.read("/run/test/a")
    placed = host.numapin(f"place a --pid {pid} --cpus 1")
    assert host.read(f"{CGROUPS}{placed['cgroup']}/memory.max") == str(200 << 20)
    assert host.run(f"systemctl show -P DevicePolicy {placed['unit']}").out == "closed"
    host.run(end)
    host.wait_for(f"[ ! -e /proc/{pid} ]", 30)


def test_a_pinned_unit_ends_as_it_began_however_it_was_placed(host):
    pid = host.service("a", "buffer 8 ready sleep", "numactl --physcpubind=12,13 --membind=1")

    def whereabouts():
        policy, *_, pages, _ = host.run(
            f"grep anon=2048 /proc/{pid}/numa_maps | cut -d' ' -f2-"
        ).out.split()
        return str(host.mask(pid)), policy, pages

    for how in ("--as-is", "--cpus 2"):
        assert host.numapin(f"place a --unit test-a {how}")["cpus"] == "12-13"
        host.numapin("release a")
        assert whereabouts() == ("12-13", "bind:1", "N1=2048")
    host.numapin(f"place a --unit test-a --cpus 2 --near {FAR_PF}")
    assert whereabouts()[2] == "N0=2048"
    host.numapin("release a")
    assert whereabouts()[::2] == ("12-13", "N1=2048")


POD = """
from numapin.enforce.live import LiveHost
from numapin.integrations.kubernetes.nri import Amounts, Container, Pod, request_of
from numapin.lifecycle import pods, session, site
here, amounts = site.Site(LiveHost()), Amounts(2000, 0, {}, False)
container = Container("id", Pod("p", "p_", "/test-kubepods", {}, amounts), "p_c", True, False, amounts, (), ())
with session.open_session(here, here.read_config(), print) as turn:
    pods.catch_up(turn, container, request_of(container))
"""


@pytest.mark.shapes("two-node")
def test_a_pods_quota_is_lifted_while_its_container_has_cpus_of_its_own(host):
    """With no kubelet, which the cluster's tests have."""
    pod, pid = "/sys/fs/cgroup/test-kubepods", host.spawn("c")
    host.write("/run/test/pod.py", POD)
    host.run(f"""echo +cpu > /sys/fs/cgroup/cgroup.subtree_control; mkdir -p {pod}/id
        echo 200000 > {pod}/cpu.max; echo {pid} > {pod}/id/cgroup.procs; python3 /run/test/pod.py""")
    assert host.read(f"{pod}/cpu.max") == "max 100000" and host.mask(pid) == host.cpus("p_c")
    host.numapin("release p_c")
    assert host.read(f"{pod}/cpu.max") == "200000 100000"
