"""numapin serve, under its own hardened unit."""

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import CGROUPS, PF

pytestmark = pytest.mark.lab
both = pytest.mark.shapes("lived-in", "debian12")
CPU = "/sys/devices/system/cpu/cpu"


def serve(host, config=""):
    host.configure(
        f"{config}\n[service]\nreconcile-every = '1h'" if "[service]" not in config else config
    )
    host.run("mkdir -p /etc/numapin/workloads.d; systemctl start numapin")


def place(host, name, request, steps="ready sleep"):
    pid = host.spawn(name, steps)
    status, view = host.api("PUT", f"/v1/workloads/{name}", {"request": request, "pid": pid})
    assert status == 200, view
    return pid, view


def wait_for_degraded(host, name, reason):
    host.wait_for(f'grep -q \'"degraded": "[^"]*{reason}\' /run/numapin/claims/{name}.json', 60)


def wait_for_recovery(host, name):
    host.wait_for(f"! grep -q degraded /run/numapin/claims/{name}.json", 60)


@both
def test_drift_is_repaired_and_what_ended_is_freed_without_the_timer(host):
    before = host.state()
    serve(host)
    pid, view = place(host, "a", {"cpus": 2, "near": PF})
    cgroup = CGROUPS + view["cgroup"]
    for file, wrong, right in (
        ("cpuset.cpus.partition", "member", "root"),
        ("cpuset.cpus", view["cpus"].split("-")[0], view["cpus"]),
        ("cpuset.mems", "0", view["mems"]),
    ):
        host.run(f"echo {wrong} > {cgroup}/{file}")
        host.wait_for(f'[ "$(cat {cgroup}/{file})" = {right} ]', 30)
    host.run(f"systemctl set-property --runtime {view['unit']} CPUQuota=10%")
    host.wait_for(f"! grep -qs '^[0-9]' {cgroup}/cpu.max", 30)
    host.wait_for(
        "[ $(journalctl -b _PID=$(systemctl show -P MainPID numapin) NUMAPIN_EVENT=repaired NUMAPIN_WORKLOAD=a -qo cat | wc -l) = 4 ]",
        30,
    )
    assert "numapin_admission_duration_seconds_bucket" in host.api("GET", "/metrics")[1]

    host.run("systemctl kill -s KILL numapin")
    assert host.mask(pid) == IdSet.parse(view["cpus"])
    host.wait_for(
        "systemctl -q is-active numapin && curl -sf --unix-socket /run/numapin/api.sock http://localhost/healthz"
    )
    host.run(f"kill {pid}")
    host.wait_for("[ ! -e /run/numapin/claims/a.json ]", 30)
    host.assert_as_it_was(before)


def test_what_cannot_be_repaired_is_degraded_and_the_daemon_rests(host):
    serve(host)
    _, view = place(host, "a", {"cpus": 2})
    rival = f"-p AllowedCPUs={view['cpus']} --slice numapin.slice"
    host.service(
        "rival", properties=rival
    )  # an overlapping sibling, which the kernel will not have
    wait_for_degraded(host, "a", "partition")
    ticks = "awk '{print $14 + $15}' /proc/$(systemctl show -P MainPID numapin)/stat"
    assert int(host.run(f"sleep 8; a=$({ticks}); sleep 4; echo $(($({ticks}) - a))").out) < 100
    host.run("systemctl stop test-rival; systemctl reload numapin")
    wait_for_recovery(host, "a")


@pytest.mark.slow
def test_a_restarted_unit_that_was_adopted_gets_its_partition_back(host):
    serve(host)
    host.service("a")
    assert host.api("PUT", "/v1/workloads/a", {"request": {"cpus": 2}, "unit": "test-a"})[0] == 200
    host.run("systemctl restart test-a")
    host.wait_for(f"grep -qx root {CGROUPS}/system.slice/test-a.service/cpuset.cpus.partition", 30)
    host.run("systemctl stop test-a")
    host.wait_for("[ ! -e /run/numapin/claims/a.json ]", 30)


def test_a_new_file_in_workloads_d_is_enough(host):
    serve(host)
    host.write("/etc/systemd/system/test-n.service", "[Service]\nExecStart=workload sleep")
    host.write("/etc/numapin/workloads.d/n.toml", 'unit = "test-n"\ncpus = 2')
    host.wait_for("[ -e /run/systemd/generator/test-n.service.d ]")
    host.run("systemctl start test-n")
    assert host.mask("$(systemctl show -P MainPID test-n)") == host.cpus("n")


@pytest.mark.slow
def test_an_offline_cpu_degrades_its_holder_until_it_returns(host):
    host.run(f"echo 0 > {CPU}15/online")
    try:
        serve(host)
        pid, view = place(host, "a", {"cpus": 2, "near": PF})
        host.run(f"echo 0 > {CPU}9/online")
        wait_for_degraded(host, "a", "CPU 9: offline")
        assert 'numapin_workload_degraded{workload="a"} 1' in host.api("GET", "/metrics")[1]
        six = {"cpus": 6, "near": PF}
        assert not host.api("POST", "/v1/plan", six)[1]["workloads"][0]["admit"]
    finally:
        host.run(f"echo 1 > {CPU}9/online; echo 1 > {CPU}15/online")
    wait_for_recovery(host, "a")
    assert str(host.mask(pid)) == view["cpus"] == "8-9"
    assert host.api("POST", "/v1/plan", six)[1]["workloads"][0]["cpus"] == "10-15"


@pytest.mark.shapes("two-node")
@pytest.mark.slow
def test_a_changed_config_or_node_moves_nothing(host):
    serve(host, '[cpu]\npolicy = "none"')
    assert place(host, "old", {"cpus": 1})[1]["exclusive"] is False
    host.configure("")
    host.run("systemctl restart numapin")
    pid, view = place(host, "a", {"cpus": 3, "memory": "64Mi"})
    place(host, "b", {"cpus": 1, "memory": "900Mi", "near": PF})
    place(host, "c", {"cpus": 1, "memory": "256Mi", "near": PF})
    assert IdSet.parse(view["cpus"]) <= IdSet.parse("0-7")

    pool = "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages"
    host.configure('[cpu]\nreserved = "0-7"')
    try:
        host.run("sync; echo 3 > /proc/sys/vm/drop_caches; echo 1 > /proc/sys/vm/compact_memory")
        host.run(
            f"echo 250 > {pool}; systemctl restart numapin"
        )  # node 1's ordinary memory shrinks
        states = {w["name"]: w["reason"] for w in host.numapin("status")["workloads"]}
    finally:
        host.run(f"echo 0 > {pool}")
    assert "now reserved" in states["a"] and "node 1 has" in states["c"], states
    assert states["b"] is states["old"] is None
    assert str(host.mask(pid)) == view["cpus"]
    preview = {w["name"]: w for w in host.numapin("plan")["workloads"]}["a"]
    assert preview["moves_from"]["cpus"] == view["cpus"] and preview["mems"] == "1"

    host.configure("[cpu]\nreservd = 1")
    host.run("systemctl reload numapin")
    host.wait_for(
        "curl -s --unix-socket /run/numapin/api.sock http://localhost/configz | grep -q reservd"
    )
    assert host.api("GET", "/configz")[1]["config"]["cpu"]["reserved"] == "0-7"


@pytest.mark.slow
def test_a_vanished_vf_degrades_its_holder(host):
    count = f"/sys/class/net/{PF}/device/sriov_numvfs"
    serve(host)
    place(host, "a", {"vfs": {PF: 2}})
    place(host, "b", {"vfs": {PF: 2}})
    try:
        host.run(f"echo 0 > {count}")
        wait_for_degraded(host, "a", "has vanished")
        host.run(f"echo 2 > {count}; udevadm settle")
        wait_for_recovery(host, "a")
        wait_for_degraded(host, "b", "has vanished")
        assert not host.api("POST", "/v1/plan", {"vfs": {PF: 1}})[1]["workloads"][0]["admit"]
    finally:
        host.run(f"echo 0 > {count}")
        host.prepare()


STALL = """
import socket, time
held = [socket.socket(socket.AF_UNIX) for _ in range(100)]
for one in held:
    one.connect("/run/numapin/api.sock")
    try:
        one.send(b"POST /v1/plan HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: 50\\r\\n\\r\\n{")
    except OSError:
        pass
print("stalling", flush=True)
print(held[0].recv(100).split()[1].decode(), flush=True)
"""


def test_an_unprivileged_user_changes_nothing_and_holds_nobody_up(host):
    serve(host, '[service]\ngroup = "games"\nmetrics-address = "127.0.0.1:9477"')
    pid, _ = place(host, "a", {"cpus": 1})
    before = host.state()
    claim = {"request": {"cpus": 1}, "pid": host.spawn("b")}
    for method, path, body in (
        ("PUT", "/v1/workloads/b", claim),
        ("DELETE", "/v1/workloads/a", None),
        ("POST", "/v1/verify", {}),
    ):
        assert host.api(method, path, body, user="nobody")[0] == 403
    assert host.api("GET", "/v1/topology", user="nobody")[0] == 200
    assert host.run("cd /; runuser -u nobody -- numapin release a", check=False).status == 3
    assert (
        host.run(
            "cd /; runuser -u nobody -- find /var/lib/numapin /run/numapin -writable ! -type s"
        ).out
        == ""
    )
    readable = "find /var/lib/numapin -type f -readable ! -name 'events*.jsonl'"
    assert host.run(f"cd /; runuser -u nobody -- {readable}").out == ""
    curl = "curl -so /dev/null -w '%{http_code} '"
    assert (
        host.run(
            f"{curl} 127.0.0.1:9477/metrics; {curl} -X DELETE 127.0.0.1:9477/v1/workloads/a"
        ).out
        == "200 404 "
    )
    host.assert_as_it_was(before)

    host.write("/run/test/stall.py", STALL)
    host.run("runuser -u nobody -- python3 /run/test/stall.py > /run/test/stall 2>&1 &")
    host.wait_for("grep -q stalling /run/test/stall")
    assert host.api("DELETE", "/v1/workloads/a", user="games")[1]["changed"]
    assert host.read("/run/test/stall") == "stalling"  # so that was served meanwhile
    big = f"head -c 3000000 /dev/zero | {curl} --data-binary @- --unix-socket /run/numapin/api.sock localhost/v1/plan"
    assert host.run(big, check=False).out == "413 "
    host.wait_for("grep -q 408 /run/test/stall", 40)
    assert len(host.mask(pid)) == 16


@pytest.mark.slow
def test_continuous_verification_exports_verdicts_and_says_when_its_probe_dies(host):
    scrape = "curl -s --unix-socket /run/numapin/api.sock http://localhost/metrics"
    host.start_placed("a", "--cpus 2", "buffer 4 ready sleep")
    serve(host, '[service]\nverify-every = "4s"\nverify-for = "2s"')
    host.wait_for(
        f'{scrape} | grep -q \'numapin_check.check="intruders",verdict="ok",workload="a"\' || ! sleep 3',
        200,
    )
    host.run("kill -9 $(pgrep -P $(systemctl show -P MainPID numapin))")
    host.wait_for(f"{scrape} | grep -q '^numapin_probes_ok 0'", 60)
    assert 'check="intruders",verdict="not measured"' in host.run(scrape).out
