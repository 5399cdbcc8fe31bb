"""Verifying what numapin did not place."""

import pytest

from tests.lab import paths
from tests.lab.host import CGROUPS, PF

pytestmark = pytest.mark.lab
two_node = pytest.mark.shapes("two-node")

REDIS = "redis-server --bind 10.0.0.1 --protected-mode no --save ''"
NGINX = """daemon off; pid /run/test/nginx.pid; error_log stderr;
worker_processes 2; worker_cpu_affinity {masks};
events {{}} http {{ access_log off; sendfile on; server {{ listen 10.0.0.1:8080; root /run/test/site; }} }}"""
# The node of its CPUs and of its memory, and what then fails. The NIC is on node 1.
PLACEMENTS = [(1, 1, set()), (1, 0, {"memory"}), (0, 0, {"traffic"})]


def under_load(host, command, node, memory, port, load):
    host.run(f"systemd-run -q --unit test-real numactl --membind {memory} {command}")
    host.wait_for(f"ss -ltn | grep -q :{port}")
    host.run(paths.steer("direct", 12))
    pid = int(host.run("systemctl show -P MainPID test-real").out)
    report = host.verify_pid(pid, f"ip netns exec peer taskset -c 4 {load} >/dev/null", 0.5)
    host.run("systemctl stop test-real")
    assert report.view["cpus"] == f"{8 * node + 2}-{8 * node + 3}"
    return report


def assert_judged(report, faults):
    assert report.failed.keys() - {"access", "allocations"} == faults, report
    if not faults:
        passed = {name for name, check in report.items() if check["verdict"] == "ok"}
        assert passed >= {"memory", "access", "traffic"} and not report.failed, report


@two_node
@pytest.mark.slow
def test_redis_passes_when_aligned_and_fails_when_not(networked):
    load = "redis-benchmark -h 10.0.0.1 -t set,get -n 300 -c 4 -r 1000 -d 1000"
    for node, memory, faults in PLACEMENTS:
        command = f"taskset -c {8 * node + 2},{8 * node + 3} {REDIS}"
        assert_judged(under_load(networked, command, node, memory, 6379, load), faults)


@two_node
@pytest.mark.slow
def test_nginx_passes_when_aligned_and_fails_when_not(networked):
    """It pins its workers itself, and leaves their master free."""
    for node, memory, faults in PLACEMENTS:
        masks = " ".join(f"{1 << 8 * node + cpu:016b}" for cpu in (2, 3))
        networked.write("/run/test/nginx.conf", NGINX.format(masks=masks))
        networked.run(f"""rm -rf /run/test/site; mkdir /run/test/site
            numactl --membind {memory} dd if=/dev/zero of=/run/test/site/page bs=20k count=1""")
        load = "wrk -t1 -c4 -d3s http://10.0.0.1:8080/page"
        report = under_load(networked, "nginx -c /run/test/nginx.conf", node, memory, 8080, load)
        assert_judged(report, faults)


def test_a_hand_pin_is_judged_with_no_ledger_and_its_company_is_only_reported(host):
    host.service(
        "good", "buffer 8 ready sleep", "-p CPUAffinity=10 -p NUMAPolicy=bind -p NUMAMask=1"
    )
    host.service(
        "bad", "buffer 8 ready sleep", "-p CPUAffinity=11 -p NUMAPolicy=bind -p NUMAMask=0"
    )
    host.service("hog", "ready wait compute 300 sleep", "-p CPUAffinity=10")
    before = host.state()
    wake = "kill -USR1 $(cat /run/test/hog)"
    good = host.verify_pid(int(host.read("/run/test/good")), wake)
    assert good.view["verdict"] == "ok" and not good.view["exclusive"]
    assert "test-hog.service" in good.notes["intruders"]["summary"] and "intruders" not in good
    view = host.numapin("verify --unit test-bad --for 0 --state-dir /run/test/none", status=1)
    assert view["workloads"][0]["checks"][0]["summary"].startswith("0 local, 8")
    host.run("! [ -e /run/test/none ]")
    host.assert_as_it_was(before)


@pytest.mark.slow
def test_a_placed_target_is_held_to_its_grant_even_without_root(host):
    host.run(f"mkdir {CGROUPS}/test-placed")
    pid = host.spawn("p")
    host.run(f"echo {pid} > {CGROUPS}/test-placed/cgroup.procs")
    host.numapin(f"place p --cgroup /test-placed --cpus 2 --near {PF}")
    host.run(f"echo 14-15 > {CGROUPS}/test-placed/cpuset.cpus")
    for user in ("root", "nobody"):
        command = f"runuser -u {user} -- numapin verify --cgroup /test-placed --for 0 --json"
        (report,) = host.run(command, check=False).json()["workloads"]
        assert (report["name"], report["verdict"]) == ("p", "failed")


@pytest.mark.slow
def test_a_container_and_a_cgroup_can_be_named(host):
    try:
        host.run("""podman run -d --name c --network none --cpuset-cpus 10 --cpuset-mems 0 \
            workload /workload buffer 8 sleep""")
        cgroup = host.run("podman inspect -f '{{.State.CgroupPath}}' c").out
        for target in ("--container c", f"--cgroup {CGROUPS}{cgroup}"):
            assert "FAILED (memory)" in host.run(f"! numapin verify {target} --for 0").out
    finally:
        host.remove_containers()
    for target in ("--pid 999999", "--pid 2", "--unit nothing", "--cgroup /nothing"):
        assert host.numapin(f"verify {target} --for 0", status=2)["hint"]


@two_node
def test_an_unpinned_process_is_told_where_it_is_and_the_advice_aligns_it(networked):
    host, load = networked, "ip netns exec peer workload talk 10.0.0.1 60"
    pid = host.spawn("free", "buffer 8 move 0 0 echo ready sleep")
    host.run(paths.steer("direct", 12))
    report = host.verify_pid(pid, load)
    assert report.view["verdict"] == "not measured" and not report.failed
    assert report.notes["memory"]["evidence"]["bytes_by_node"]["0"] >= 8 << 20
    assert sum(report.notes["threads"]["evidence"]["threads_by_node"].values()) == 2
    assert "of node 1" in report.notes["traffic"]["summary"]
    advice = report.view["suggestion"]
    assert advice == f"numapin place workload --pid {pid} --cpus 1 --memory 11Mi --near {PF}v0"
    host.run(advice)
    placed = host.verify("workload", load)["workload"]  # on a socket of its old cgroup
    assert placed["memory"]["verdict"] == placed["traffic"]["verdict"] == "ok", placed
    assert placed.flow("sent")["packets"] >= 60


def test_each_thread_of_a_spanning_workload_is_judged_against_its_own_node(host):
    """Two processes of one unit, each on a node; then one process with a thread on each."""
    host.write(
        "/run/test/pair",
        """numactl -m 0 -C 2 workload buffer 8 sleep &
        exec numactl -m $1 -C 10 workload buffer 8 ready /run/test/ready$1 sleep""",
    )
    for second, verdict in ((1, "ok"), (0, "failed")):
        host.run(f"systemd-run -q --unit test-pair{second} sh /run/test/pair {second}")
        host.wait_for(f"[ -s /run/test/ready{second} ]")
        report = host.verify_pid(int(host.read(f"/run/test/ready{second}")), seconds=0)
        assert report["memory"]["verdict"] == verdict, report
    crossed = "pin 2 buffer 8 threads 1 pin 10 buffer 8 ready sleep"
    report = host.verify_pid(host.spawn("crossed", crossed), seconds=0)
    assert report.view["verdict"] == report["memory"]["verdict"] == "not measured"
    one_sided = "pin 2 buffer 8 threads 1 pin 10 ready read 1"
    report = host.verify_pid(host.spawn("one-sided", one_sided, "numactl -m 0"))
    assert "threads run on node 1" in report.failed["memory"]


@pytest.mark.slow
def test_a_large_remote_library_is_code_and_a_child_that_left_is_named(host):
    host.write(
        "/run/test/program.py",
        f"""import ctypes, glob, os, time
ctypes.CDLL(glob.glob("/usr/lib/x86_64-linux-gnu/libLLVM.so.*")[0]); ctypes.CDLL(None).mlockall(1)
if not os.fork():
    os.mkdir("{CGROUPS}/test-away"); open("{CGROUPS}/test-away/cgroup.procs", "w").write("0")
    open("/run/test/program", "w").write(str(os.getppid()))
time.sleep(999)""",
    )
    host.run("""sync; echo 1 > /proc/sys/vm/drop_caches
        numactl -m 0 cat /usr/lib/x86_64-linux-gnu/libLLVM.so.* > /dev/null
        systemd-run -q --unit test-program numactl -m 1 -C 10 python3 /run/test/program.py""")
    host.wait_for("[ -s /run/test/program ]")
    report = host.verify_pid(int(host.read("/run/test/program")), seconds=0)
    assert report["memory"]["evidence"]["bytes_by_kind"]["code"]["0"] > 64 << 20
    assert report["memory"]["verdict"] == "ok" and "/test-away" in report["threads"]["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("step", ["remap", "pwrite"])
def test_a_remote_file_that_is_neither_read_nor_kept_mapped_is_found(host, step):
    host.run("numactl -m 0 dd if=/dev/zero of=/run/test/data bs=1M count=8 status=none")
    pid = host.spawn("w", f"buffer 1 {step} /run/test/data ready sleep", "numactl -m 1 -C 10")
    report = host.verify_pid(pid)
    assert report["access"]["verdict"] == "failed" and report["memory"]["verdict"] != "ok", report


@pytest.mark.slow
def test_programs_that_start_from_remote_libraries_raise_no_alarm(host):
    host.run("""sync; echo 1 > /proc/sys/vm/drop_caches
        numactl -m 0 sh -c 'cat /usr/bin/curl $(ldd /usr/bin/curl | grep -o "/[^ ]*")' > /dev/null
        systemd-run -q --unit test-loop numactl -m 1 -C 10 sh -c \
            'workload buffer 8 ready /run/test/loop sleep & while :; do curl -V >/dev/null; done'""")
    host.wait_for("[ -s /run/test/loop ]")
    report = host.verify_pid(int(host.run("systemctl show -P MainPID test-loop").out), seconds=3)
    assert "access" not in report.failed and "memory" not in report.failed, report


@pytest.mark.slow
def test_a_pin_that_changes_during_the_window_is_never_ok(host):
    pid = host.spawn("w", "buffer 8 browse 1 ready sleep", "numactl -m 1 -C 10")
    away, back = (f"taskset -acp {cpu} {pid} >/dev/null" for cpu in (2, 10))
    report = host.verify_pid(pid, f"{away}; sleep 2; {back}")
    assert report.view["verdict"] == "not measured" and "moved" in report["memory"]["summary"]
    report = host.verify_pid(pid, away)
    assert report.view["cpus"] == "2" and "memory" in report.failed


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["TERM", "HUP"])
def test_a_verify_that_is_ended_leaves_no_monitor_behind(host, signal):
    pid = host.spawn("w", "buffer 8 browse 1 ready sleep", "numactl -m 0 -C 10")
    host.run(f"""numapin verify --pid {pid} --for 60s > /run/test/log 2>&1 &
        until grep -q sampling /run/test/log; do sleep 0.2; done
        pgrep kdamond; kill -{signal} $!; wait || true""")
    assert host.read("/sys/kernel/mm/damon/admin/kdamonds/nr_kdamonds") == "0"


@pytest.mark.slow
@pytest.mark.shapes("two-node")
def test_the_monitor_keeps_off_the_cpus_of_what_it_watches(host):
    pid = host.spawn("w", "buffer 8 ready sleep", "numactl -N 1 -m 0")
    host.verify_pid(pid, "taskset -cp $(pgrep kdamond) > /run/test/mask")
    assert host.read("/run/test/mask").endswith(" 0-7")
