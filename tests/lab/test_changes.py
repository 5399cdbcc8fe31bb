"""What runs is resized, moved and looked at."""

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import PF

pytestmark = pytest.mark.lab

# One thread is pinned to the second CPU of its grant, and another keeps reading its memory.
BUSY = "buffer 32 pin-nth 1 threads 1 unpin browse 1 ready sleep"
UNIT = "[Service]\nExecStart=/usr/local/bin/workload {}\n"


def declare(host, name, unit, request, steps):
    host.write(f"/etc/systemd/system/{unit}.service", UNIT.format(steps))
    host.write(f"/etc/numapin/workloads.d/{name}.toml", f'unit = "{unit}"\n{request}')


def a_process(host):
    return host.start_placed("w", "--cpus 2 --memory 64Mi", BUSY)


def a_declared_unit(host):
    declare(
        host, "w", "test-w", 'cpus = 2\nmemory = "64Mi"', BUSY.replace("ready", "ready /run/test/w")
    )
    host.run("systemctl daemon-reload; systemctl start test-w")
    host.wait_for("[ -s /run/test/w ]")
    return int(host.read("/run/test/w"))


def a_container(host):
    host.run(f"""podman run -d --name w --network none -v /run/test:/run/test \\
        --annotation numapin.io/name=w --annotation numapin.io/cpus=2 \\
        workload /workload {BUSY.replace("ready", "ready /run/test/w")}""")
    host.wait_for("[ -s /run/test/w ]")
    return int(host.run("podman inspect -f '{{.State.Pid}}' w").out)


def assert_aligned(host, pid, pinned):
    report = host.verify("w", seconds=0.5)["w"]
    assert report.view["verdict"] == report["memory"]["verdict"] == "ok", report
    masks = {one["pid"]: IdSet.parse(one["cpus"]) for one in report.view["affinities"]}
    assert masks.pop(pid) == host.cpus("w") and list(masks.values()) == [IdSet.of([pinned])]


@pytest.mark.parametrize(
    "start",
    [
        a_process,
        *(pytest.param(one, marks=pytest.mark.slow) for one in (a_declared_unit, a_container)),
    ],
)
def test_it_grows_shrinks_and_leaves_a_drained_node_under_one_pid(host, start):
    try:
        pid = start(host)
        first = host.cpus("w")
        node, pinned = first.first // 8, list(first)[1]
        if start is a_declared_unit:
            host.run("sed -i 's/cpus = 2/cpus = 4/' /etc/numapin/workloads.d/w.toml")
        host.numapin("update w" if start is a_declared_unit else "update w --cpus 4")
        assert first <= host.cpus("w") and len(host.cpus("w")) == 4
        assert_aligned(host, pid, pinned)
        assert host.numapin("update w --cpus 2")["cpus"] == str(first)
        assert_aligned(host, pid, pinned)
        (moved,) = host.numapin(f"drain {node}")["moves"]
        assert moved["mems"] == str(1 - node) and moved["moving_bytes"] >= 32 << 20
        assert not moved["stayed_behind_bytes"]["anonymous"]
        assert_aligned(host, pid, list(host.cpus("w"))[1])
    finally:
        host.run("rm -rf /var/lib/numapin/drained")
        if start is a_container:
            host.remove_containers()


@pytest.mark.slow
@pytest.mark.shapes("debian12")
def test_pins_and_hugepages_move_on_a_kernel_that_forgets_masks(host):
    host.configure('[memory]\ngrow-hugepages = { 2Mi = "64Mi" }')
    neighbour, before = host.spawn("n", "pin 0 ready sleep"), host.state()
    pid = host.start_placed("w", "--cpus 2 --hugepages 2Mi=16Mi", f"huge 16 {BUSY}")
    assert "it uses 16Mi" in host.numapin("update w --hugepages 2Mi=8Mi", status=1)["error"]
    for line in ("update w --cpus 3", "move w"):
        changed = host.numapin(line)
        assert_aligned(host, pid, list(host.cpus("w"))[1])
    pools = host.read("/sys/devices/system/node/node*/hugepages/hugepages-2048kB/nr_hugepages")
    assert pools.split() == ["8" if str(node) == changed["mems"] else "0" for node in range(3)]
    host.end("w")
    host.assert_as_it_was(before)
    assert host.mask(neighbour) == IdSet.of([0])


@pytest.mark.slow
def test_a_refused_request_is_admitted_after_the_moves_that_were_printed(host):
    pids = {}
    for name, cpus, node in (("a", 2, 0), ("b", 4, 1), ("c", 2, 1)):
        pids[name] = host.spawn(name, "buffer 20 ready sleep", f"numactl -m {node}")
        host.numapin(f"place {name} --pid {pids[name]} --cpus {cpus}")
    request, new = "--cpus 4 --policy single-numa-node", host.spawn("new")
    assert "numapin rebalance" in host.numapin(f"place new --pid {new} {request}", status=1)["hint"]
    before = {name: host.mask(pid) for name, pid in pids.items()}
    (planned,) = host.numapin(f"rebalance {request} --dry-run")["moves"]
    assert {name: host.mask(pid) for name, pid in pids.items()} == before
    host.numapin(f"rebalance {request}")
    after = before | {planned["name"]: IdSet.parse(planned["cpus"])}
    assert {name: host.mask(pid) for name, pid in pids.items()} == after
    host.numapin(f"place new --pid {new} {request}")
    assert not [report for report in host.verify(seconds=0).values() if report.failed]


@pytest.mark.slow
@pytest.mark.shapes("lived-in", "debian12")
def test_instances_of_a_template_have_a_grant_each_and_a_tool_joins_one(host):
    declare(host, "w", "test-w@", "cpus = 1\ncount = 2", "ready /run/test/%i sleep")
    host.run("systemctl daemon-reload; systemctl start test-w@1 test-w@x")
    host.wait_for("[ -s /run/test/1 -a -s /run/test/x ]")
    status = {one["name"]: one for one in host.numapin("status")["workloads"]}
    assert [(name, one["fence"]) for name, one in status.items()] == [
        ("w-0", "none"),
        ("w-1", "partition"),
        ("w-x", "partition"),
    ]
    for instance in ("1", "x"):
        assert host.mask(host.read(f"/run/test/{instance}")) == host.cpus(f"w-{instance}")
    inside = host.run(
        "numapin exec w-x -- sh -c 'workload mask; echo $NUMAPIN_NAME; exit 7'", check=False
    )
    assert (inside.out.split(), inside.status) == ([status["w-x"]["cpus"], "w-x"], 7)
    assert "is not running" in host.run("numapin exec w-0 -- true", check=False).err


@pytest.mark.slow
def test_the_api_has_the_verbs_and_the_history_says_who_used_them(host):
    host.configure('[service]\ngroup = "nogroup"')
    host.start_placed("w", "--cpus 2")
    host.run("""systemctl start numapin; numapin events --follow w > /run/test/events &
        echo $! > /run/test/follower""")
    try:
        request = {"request": {"cpus": 4}}
        assert host.api("PATCH", "/v1/workloads/w", request, user="daemon")[0] == 403
        assert host.api("PATCH", "/v1/workloads/w", {"request": {"cpus": 99}})[0] == 409
        status, view = host.api("PATCH", "/v1/workloads/w", request, user="nobody")
        assert status == 200 and len(IdSet.parse(view["cpus"])) == 4
        assert host.api("POST", "/v1/workloads/w/move", {"dry-run": True})[0] in (200, 409)
        assert host.api("PUT", "/v1/nodes/1/drain", {"dry-run": True})[1]["drained_nodes"] == "1"
        assert host.api("DELETE", "/v1/nodes/1/drain")[1]["changed"] is False
        assert host.api("POST", "/v1/rebalance")[1]["moves"] == []
        events = host.api("GET", "/v1/workloads/w/events", user="daemon")[1]["events"]
        assert [event["kind"] for event in events[-3:]] == ["claimed", "refused", "updated"]
        assert events[-1]["by"] == "nobody"
        host.wait_for("grep -q 'updated.*by nobody' /run/test/events")
    finally:
        host.run("kill $(cat /run/test/follower)")


@pytest.mark.slow
def test_a_program_places_resizes_and_verifies_itself(host):
    host.write(
        "/run/test/program.py",
        f"""import numapin, os
agent, before = numapin.Agent(), os.sched_getaffinity(0)
with agent.claim("w", {{"cpus": 2, "near": ["{PF}"]}}):
    assert len(os.sched_getaffinity(0)) == 2
    agent.update("w", {{"cpus": 4}})
    assert len(os.sched_getaffinity(0)) == 4
    print(agent.verify("w", seconds=0)["verdict"])
assert os.sched_getaffinity(0) == before and not agent.status()["workloads"]""",
    )
    assert host.run("python3 /run/test/program.py").out == "ok"


@pytest.mark.slow
@pytest.mark.shapes("two-node")
@pytest.mark.parametrize("phase", ["update", "move"])
def test_sigkill_leaves_the_old_grant_or_the_new_one(host, phase):
    pid = host.spawn("v", "buffer 8 threads 1 ready sleep")
    assert host.run(f"crash {phase} --pid {pid} --cpus 2 --memory 64Mi", timeout=900).json() >= 12
