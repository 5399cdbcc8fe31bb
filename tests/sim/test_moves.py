"""drain and rebalance, and requests that stand for several workloads or name another."""

from numapin.model.idset import IdSet
from tests.sim import invariants
from tests.sim.server import PF


def nodes(server):
    return {name: claim.placement.cpus.first // 8 for name, claim in server.claims().items()}


def fragment(server):
    """Four CPUs are free on each node."""
    for name, cpus, node in (("a", 2, 0), ("b", 3, 1), ("c", 1, 1)):
        server.place(name, f"--cpus {cpus}")
        server.numapin(f"move {name} --to {node}")


def test_a_drained_node_is_left_and_takes_nothing_until_that_is_undone(server):
    leader = server.place("leader", "--cpus 2")
    server.numapin("move leader --to 1")
    server.place("follower", "--cpus 2 --near workload:leader")
    server.place("tied", f"--cpus 1 --near {PF}")
    server.declare("idle", "cpus = 1\nnear = ['workload:leader']")
    before, planned = server.state(), server.numapin("drain 1 --dry-run", status=1)
    assert not server.changes_since(before) and not server.numapin("status")["free"][1]["drained"]
    done = server.numapin("drain 1", status=1)
    assert [(m["name"], m["cpus"]) for m in done["moves"]] == [
        (m["name"], m["cpus"]) for m in planned["moves"]
    ]
    assert nodes(server) == {"leader": 0, "follower": 0, "idle": 0, "tied": 1} and leader.node == 0
    assert [stay["name"] for stay in done["stays"]] == ["tied"]
    assert server.numapin("drain 1", status=1)["changed"] is False
    assert "drained" in server.numapin("update tied --cpus 2", status=1)["error"]

    server.reboot()
    refusal = server.numapin("plan --cpus 7", status=1)["workloads"][0]
    assert "drained" in refusal["reason"] and "numapin drain 1 --undo" in refusal["suggestions"]
    assert server.numapin("drain 1 --undo")["changed"]
    assert server.numapin("plan --cpus 7")["workloads"][0]["mems"] == "1"


def test_a_refusal_points_to_the_moves_that_rebalance_then_makes(server):
    fragment(server)
    request = "--cpus 6 --policy single-numa-node"
    pid, before = server.host.spawn().pid, nodes(server)
    refusal = server.numapin(f"place w --pid {pid} {request}", status=1)
    assert "numapin rebalance, given this request, makes room with 1 move" in refusal["suggestions"]
    planned = server.numapin(f"rebalance {request} --dry-run")
    assert nodes(server) == before and planned["optimal"]
    (move,) = server.numapin(f"rebalance {request}")["moves"]
    assert [move["name"]] == [one["name"] for one in planned["moves"]]
    assert [name for name, node in nodes(server).items() if node != before[name]] == [move["name"]]
    assert server.numapin(f"rebalance {request}")["moves"] == []
    assert server.numapin(f"place w --pid {pid} {request}")["cpus"] == planned["fits"][0]["cpus"]
    for claim in server.claims().values():
        invariants.assert_in_force(server, claim)


def test_rebalance_makes_room_to_grow_or_moves_nobody(server):
    fragment(server)
    assert "rebalance" in server.numapin("update b --cpus 8", status=1)["hint"]
    assert [m["name"] for m in server.numapin("rebalance --name b --cpus 8")["moves"]] == ["c"]
    server.numapin("update b --cpus 8")
    before = server.claims()
    assert "no moves make room" in server.numapin("rebalance --cpus 5", status=1)["error"]
    assert server.claims() == before


def test_rebalance_mends_a_split_a_lost_anchor_an_offline_cpu_and_stray_pages(server):
    fragment(server)
    split = server.place("split", "--cpus 6 --policy best-effort")
    assert server.status()["split"]["preferred"] is False
    assert len(server.numapin("rebalance")["moves"]) == 2
    assert server.status()["split"]["preferred"] and split.node == split.mask.first // 8
    server.numapin("release split")

    follower = server.place("f", "--cpus 1 --near workload:c")
    assert "f is no longer near it" in server.numapin("move c")["warnings"][0]
    server.host.set_online(gone := server.cpus("b").first, False)
    assert {m["name"] for m in server.numapin("rebalance")["moves"]} == {"b", "f"}
    assert nodes(server)["f"] == nodes(server)["c"] and gone not in server.cpus("b")

    follower.node = 1 - follower.node
    (fetched,) = server.numapin("rebalance")["moves"]
    assert fetched["moving_bytes"] == follower.size and follower.node == nodes(server)["f"]
    assert server.numapin("rebalance")["changed"] is False


def test_a_count_is_reserved_all_or_none(server):
    assert "only 3 of 4 fit" in server.numapin("place w --cpus 4 --count 4", status=1)["error"]
    assert not server.claims()
    planned = server.numapin("plan --name w --cpus 4 --count 3")["workloads"]
    placed = server.numapin("place w --cpus 4 --count 3")["workloads"]
    assert [(w["name"], w["cpus"]) for w in placed] == [(w["name"], w["cpus"]) for w in planned]
    assert list(server.claims()) == ["w-0", "w-1", "w-2"]
    assert server.numapin("place w --cpus 4 --count 3")["changed"] is False
    assert server.numapin("release w")["changed"] and not server.claims()
    assert (
        "count"
        in server.numapin(f"place w --pid {server.host.spawn().pid} --count 2 --cpus 1", 2)["error"]
    )


def test_each_instance_of_a_template_has_a_grant_and_a_count_sets_some_aside(server):
    server.declare_template("worker", "cpus = 2\ncount = 2", (0, 1, "extra"))
    masks = [server.start(f"worker@{instance}").mask for instance in (1, "extra")]
    states = {name: view["state"] for name, view in server.status().items()}
    assert states == {"worker-0": "idle", "worker-1": "active", "worker-extra": "active"}
    assert len(IdSet.union([*masks, server.cpus("worker-0")])) == 6
    assert server.start("worker@extra").mask == masks[1]
    server.declare_template("worker", "cpus = 1\ncount = 2", ())
    assert len(IdSet.parse(server.numapin("update worker-extra")["cpus"])) == 1
    for instance in (1, "extra"):
        server.stop(f"worker@{instance}")
    assert list(server.status()) == ["worker-0", "worker-1"]


def test_a_template_whose_count_does_not_fit_starts_no_instance(server):
    server.declare_template("worker", "cpus = 4\ncount = 4", range(4))
    assert "only 3 of 4 fit" in server.start("worker@0") and not server.claims()


def test_status_has_a_line_for_each_and_says_what_is_free_and_why(server):
    server.place("a", f"--cpus 2 --memory 64Mi --vf {PF}=1")
    lines = server.command("status").out.splitlines()
    assert lines[1].split() == ["a", "active", "process", "8-9", "1", "64Mi", "1"]
    assert any(line.startswith("node 1 has free: 6 CPUs (10-15)") for line in lines)
    assert f"why       it is beside {PF}" in server.command("status a").out


def test_the_history_has_each_change_and_is_bounded(server, monkeypatch):
    process = server.place("a", "--cpus 2")
    server.numapin("update a --cpus 3")
    server.numapin("update a --cpus 99", status=1)
    server.numapin("drain 0")
    server.host.cgroups.write(process.cgroup.path, "cpuset.cpus.partition", "member")
    server.reconcile()
    server.numapin("release a")
    server.reboot()
    with open(server.state_dir / "events.jsonl", "a") as file:
        file.write('\n{"time": 1, "kind": "cut sh')
    server.numapin("drain 0 --undo")
    kinds = [event["kind"] for event in server.numapin("events")["events"]]
    assert kinds == "claimed updated refused drained moved repaired released undrained".split()
    assert len(server.numapin("events a")["events"]) == 6

    monkeypatch.setattr("numapin.ledger.history.MOST_BYTES", 1000)
    for turn in range(20):
        server.numapin(f"drain 0 {'--undo' * (turn % 2)}")
    left = server.numapin("events")["events"]
    assert 5 < len(left) < 20 and left[-1]["kind"] == "undrained"
