"""run, place --pid and release, on a real kernel."""

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import CGROUPS, PF
from tests.test_frozen import key_paths, recorded_keys

pytestmark = pytest.mark.lab
both = pytest.mark.shapes("lived-in", "debian12")


@both
def test_the_first_instruction_sees_the_final_cpus(host):
    before = host.state()
    node = host.shape.nic_nodes[1]
    local = IdSet.parse(host.read(f"/sys/devices/system/node/node{node}/cpulist"))
    script = "workload mask & workload mask & workload mask; wait; env | grep ^NUMAPIN_; grep Mems_allowed_list /proc/self/status"
    # The launcher's own mask overlaps the grant in part, which would narrow it.
    result = host.run(
        f"taskset -c 0,{local.first} numapin run --cpus 2 --memory 256Mi --vf {PF}=1 -- sh -c '{script}'"
    )
    *lines, mems = result.out.splitlines()
    env = dict(line.split("=", 1) for line in lines[3:])
    cpus = IdSet.parse(env["NUMAPIN_CPUS"])
    assert [IdSet.parse(line) for line in lines[:3]] == [cpus] * 3
    assert len(cpus) == 2 and cpus <= local
    assert env["NUMAPIN_NODES"] == env["NUMAPIN_MEMS"] == mems.split()[1] == str(node)
    assert host.read(f"/sys/bus/pci/devices/{env['NUMAPIN_VFS']}/numa_node") == str(node)
    assert result.err == ""
    host.assert_as_it_was(before)


@both
def test_host_services_never_run_on_exclusive_cpus(host):
    busy = host.service("busy", "spinners 1 ready spin")
    pinned = host.spawn("pinned", "pin 0 ready sleep")
    host.start_placed("a", "--cpus 2")
    cpus, later = host.cpus("a"), host.service("later")
    seen = host.run(f"for i in $(seq 15); do ps -o psr= -Lp {busy}; done").out.split()
    assert not cpus & IdSet.of(map(int, seen))
    assert not any(cpus & host.mask(pid) for pid in (1, busy, later))
    assert host.run(f"taskset -cp {cpus} {busy}", check=False).status != 0
    host.run("systemctl stop test-busy")
    host.end("a")
    assert cpus <= host.mask(later)
    assert host.mask(pinned) == IdSet.of([0])  # Linux 6.1 by itself would have unpinned it


@pytest.mark.shapes("two-node")
@pytest.mark.slow
def test_ten_simultaneous_runs_share_nothing(host):
    host.run(f"d=/sys/class/net/{PF}/device/sriov_numvfs; echo 0 > $d; echo 7 > $d; udevadm settle")
    before = host.state()
    host.configure(f'[pools.any]\npf = ["{PF}", "enp65s0"]')
    grants = host.run(
        """
        for i in $(seq 10); do
            numapin run --name w$i --cpus 1 --vf any=1 -- sh -c \
                'echo $(workload mask) $NUMAPIN_VFS > /run/test/w.$$; until [ -e /run/test/end ]; do sleep 3; done' &
        done
        until [ $(cat /run/test/w.* 2>/dev/null | wc -l) = 10 ]; do [ $(jobs -r | wc -l) = 10 ]; sleep 1; done
        cat /run/test/w.*; touch /run/test/end; wait""",
        timeout=400,
    ).out.splitlines()
    cpus, vfs = zip(*map(str.split, grants), strict=True)
    assert len(set(cpus)) == len(set(vfs)) == 10
    assert all(cpu.isdigit() for cpu in cpus)
    host.assert_as_it_was(before)
    host.run(f"echo 0 > /sys/class/net/{PF}/device/sriov_numvfs")
    host.prepare()


TERMINAL = """
import os, pty, signal, sys
pid, terminal = pty.fork()
if not pid:
    script = "trap 'echo interrupted' INT; trap 'echo usr1; exit 42' USR1; test -t 0 && echo on a terminal; while :; do sleep 0.2; done"
    os.execvp("numapin", ["numapin", "run", "--cpus", "1", "--", "sh", "-c", script])
seen = b""
def expect(text):
    global seen
    while text not in seen:
        seen += os.read(terminal, 100)
expect(b"on a terminal")
os.write(terminal, b"\\x03")
expect(b"interrupted")
os.kill(pid, signal.SIGUSR1)
expect(b"usr1")
print(seen.count(b"interrupted"), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


def test_through_the_daemon_a_run_is_placed_refused_and_released_alike(host):
    host.run("systemctl start numapin")
    before, daemon = host.state(), host.run("systemctl show -P MainPID numapin").out
    host.configure('[cpu]\nreserved = "0,8"')  # which it has not been told to reload
    command = (
        f"numapin run --cpus 2 --vf {PF}=1 -- sh -c 'workload mask; echo $NUMAPIN_CPUS; exit 7'"
    )
    traced = host.run(f"PYTHONPROFILEIMPORTTIME=1 {command}", check=False)
    assert (traced.status, traced.out.split()) == (7, ["10,11", "10-11"])
    assert "run_client" in traced.err and "numapin.lifecycle" not in traced.err
    host.assert_as_it_was(before)
    refused = host.run("numapin run --cpus 64 -- touch /run/test/started", check=False)
    assert refused.status == 1 and "needs 64 CPUs" in refused.err and "to fit" in refused.err
    assert "unrecognized" in host.run("numapin run --cpu 1 -- true", check=False).err

    # A daemon that hangs holds nobody up for long, and one that dies leaves nothing behind.
    try:
        host.run(f"kill -STOP {daemon}")
        assert len(IdSet.parse(host.run("numapin run --cpus 1 -- workload mask").out)) == 1
    finally:
        host.run(f"kill -CONT {daemon}")
    host.run("numapin run --cpus 1 -- systemctl stop numapin; [ ! -e /run/test/started ]")
    host.assert_as_it_was(before)


@pytest.mark.parametrize(
    "daemon",
    [False, pytest.param(True, marks=pytest.mark.slow)],
    ids=["alone", "through the daemon"],
)
def test_signals_terminal_and_exit_status_pass_through(host, daemon):
    if daemon:
        host.run("systemctl start numapin")
    host.write("/run/test/terminal.py", TERMINAL)
    assert host.run("python3 /run/test/terminal.py", timeout=60).out == "1 42"
    killed = "import subprocess; print(subprocess.run(['numapin', 'run', '--', 'sh', '-c', 'cat; kill $$']).returncode)"
    assert (
        host.run(f'echo piped | python3 -c "{killed}"'.replace("$$", "\\$\\$")).out == "piped\n-15"
    )
    assert host.run("numapin run -- no-such-program", check=False).status == 127


@pytest.mark.shapes("two-node")
def test_a_refusal_starts_nothing_and_changes_nothing(host):
    host.configure('[cpu]\noptions = ["strict-cpu-reservation"]')
    shared = host.start_placed("web", "--cpus 500m")
    assert (
        host.read(f"{CGROUPS}{host.claim('web')['cgroup']}/cpu.{{max,weight}}")
        == "50000 100000\n59"
    )
    before = host.state()
    result = host.run("numapin run --cpus 15 -- touch /run/test/started", check=False)
    assert result.status == 1 and "last CPU of web" in " ".join(result.err.split())
    host.run("[ ! -e /run/test/started ]")
    host.assert_as_it_was(before)
    assert host.mask(shared) == IdSet.parse("1-15")


@both
def test_without_partitions_a_confined_shared_workload_makes_way_and_returns(host):
    host.configure('[cpu]\npartition = "none"')
    web = host.start_placed("web", f"--cpus 500m --near {PF}")
    node = host.mask(web)
    during = host.run(
        f"numapin run --cpus 1 --near {PF} -- sh -c 'workload mask; taskset -cp {web}'"
    )
    own, left = (IdSet.parse(line.split()[-1]) for line in during.out.splitlines())
    assert own <= node and left == node - own
    assert host.mask(web) == node


@both
def test_place_moves_a_process_and_release_puts_it_back(host):
    pid = host.spawn("p", "buffer 16 move 0 0 threads 2 ready sleep")
    before, cgroup, everything = host.state(), host.read(f"/proc/{pid}/cgroup"), host.mask(pid)
    request = f"place p --pid {pid} --cpus 2 --near {PF}"
    placed = host.numapin(request)
    assert placed["changed"] and host.mask(pid) == IdSet.parse(placed["cpus"])
    assert placed["stayed_behind_bytes"]["anonymous"] == 0
    assert f"N{placed['mems']}=4096 " in host.read(f"/proc/{pid}/numa_maps")
    assert host.numapin(request)["changed"] is False
    assert "another request" in host.numapin(f"place p --pid {pid} --cpus 1", status=1)["error"]
    assert [host.numapin("release p")["changed"] for _ in range(2)] == [True, False]
    assert (host.read(f"/proc/{pid}/cgroup"), host.mask(pid)) == (cgroup, everything)
    host.assert_as_it_was(before)


def test_place_takes_along_the_children_of_any_thread_and_nobody_else(host):
    family = """import subprocess, threading, time
def start():
    subprocess.run("workload ready /run/test/grandchild sleep; true", shell=True)
threading.Thread(target=start).start()"""
    host.write("/run/test/family.py", family)
    parent = host.run("python3 /run/test/family.py >/dev/null 2>&1 & echo $!").out
    host.wait_for("[ -s /run/test/grandchild ]")
    stranger = host.spawn("stranger")
    cpus = IdSet.parse(host.numapin(f"place p --pid {parent} --cpus 1")["cpus"])
    assert host.mask(host.read("/run/test/grandchild")) == cpus
    assert not host.mask(stranger) & cpus


def test_a_grant_outlives_the_command_while_its_children_run(host):
    result = host.run("numapin run --name d --cpus 1 -- sh -c 'workload ready /run/test/d sleep &'")
    assert "stays placed" in result.err
    assert host.mask(host.read("/run/test/d")) == host.cpus("d")


def test_without_root_or_cgroup_v2_the_cause_is_named_and_reading_works(host):
    host.start_placed("a", "--cpus 1")
    v1 = "unshare -m sh -c 'mount -t tmpfs none /sys/fs/cgroup; exec \"$@\"' -"
    for prefix, cause, remedy in (
        ("runuser -u nobody --", "needs root", "sudo"),
        (v1, "cgroup v2", "unified_cgroup_hierarchy"),
    ):
        result = host.run(f"cd /; {prefix} numapin run --cpus 1 -- true", check=False)
        assert result.status == 3 and cause in result.err and remedy in result.err
        assert len(host.run(f"cd /; {prefix} numapin topology --json").json()["nodes"]) == 2
        assert host.run(f"cd /; {prefix} numapin plan --json --cpus 1").json()["workloads"][0][
            "admit"
        ]
    assert (
        host.run("cd /; runuser -u nobody -- numapin status --json").json()["workloads"][0]["name"]
        == "a"
    )


@pytest.mark.shapes("ten-node")
def test_ten_nodes_without_systemd_and_with_isolcpus(host):
    host.run("numapin run -- true")  # a first cpuset widens PID 1's mask to the isolated CPUs
    before = host.state()
    quiet = host.start_placed("quiet", "--cpus 1 --memory 32Mi")
    assert host.mask(quiet) <= IdSet.parse("8-9")
    assert host.read(f"{CGROUPS}/numapin/numapin-quiet.scope/cpuset.cpus.partition") == "isolated"
    wide = host.start_placed("wide", "--cpus 3 --memory 600Mi")
    assert len(host.mask(wide)) == 3 and host.mask(wide) <= IdSet.parse("1-7")
    report = host.numapin("verify --for 0")
    assert [w["verdict"] for w in report["workloads"]] == ["ok", "ok"]

    host.configure("[topology]\nmax-allowable-numa-nodes = 8")
    assert "above max-allowable" in host.run("numapin run --cpus 1 -- true", check=False).err
    assert host.mask(wide) == host.cpus("wide")
    host.end("quiet")
    host.end("wide")
    before.pop("init")
    host.assert_as_it_was(before)


def test_the_json_keys_that_only_a_host_gives_are_as_recorded(host):
    pid = host.spawn("a", "buffer 4 ready sleep")
    host.numapin("place vm --cpus 1 --memory 8Mi --spec hw:numa_nodes=1")
    commands = (
        f"place a --pid {pid} --cpus 1",
        "verify a --for 0",
        "env a",
        "env a --format dpdk",
        "env vm --format libvirt",
        "release a",
    )
    found = {
        key
        for command in commands
        for key in key_paths(host.numapin(command), f"lab {command.split()[0]}")
    }
    assert recorded_keys("lab ") <= found
