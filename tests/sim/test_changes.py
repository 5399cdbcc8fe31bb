"""update and move: what they keep, what they refuse, and what a crash leaves."""

from itertools import count

import pytest

from numapin.model.idset import IdSet
from tests.sim import invariants
from tests.sim.server import PF, Server
from tests.sim.stories import CONFIG, HOSTS, lived_in
from tests.sim.test_transitions import assert_as_it_was

ids = IdSet.parse


def thread_of(server, name, cpus):
    """Another process of the workload, which has pinned itself."""
    thread = server.host.spawn(server.claims()[name].cgroup)
    thread.own_mask, thread.node = cpus, cpus.first // 8
    return thread


@pytest.mark.parametrize("host", HOSTS)
def test_it_grows_shrinks_and_moves_and_a_release_still_puts_all_back(host):
    with lived_in(**HOSTS[host]) as server:
        process, before = server.host.spawn(), server.state()
        server.numapin(f"place w --pid {process.pid} --cpus 2 --memory 64Mi")
        first, node = process.mask, process.node
        grown = server.numapin("update w --cpus 4")
        assert first <= process.mask == ids(grown["cpus"]) and len(process.mask) == 4
        assert grown["memory"][0]["size_bytes"] == 64 << 20 and grown["mems"] == str(node)
        assert server.numapin("update w --cpus 4")["changed"] is False
        for line in ("update w --cpus 1", "move w", "update w --cpus 500m", "update w --cpus 3"):
            assert server.numapin(line)["changed"]
            for claim in server.claims().values():
                invariants.assert_in_force(server, claim)
            invariants.assert_no_cpu_is_leaked(server)
            if line == "move w":
                assert process.node == 1 - node == process.mask.first // 8
        server.numapin("release w")
        server.reconcile()
        assert not server.changes_since(before)


@pytest.mark.parametrize("linux", ["6.12", "6.1"])
def test_pinned_cpus_are_lost_last_and_pins_follow_a_move(linux):
    with Server(linux=linux) as server:
        main = server.place("w", "--cpus 6")
        server.numapin("move w --to 1")
        *_, sixth = cpus = list(main.mask)
        one, other = (thread_of(server, "w", IdSet.of([cpu])) for cpu in (cpus[0], sixth))
        server.numapin("update w --cpus 3")
        assert (one.mask, other.mask) == (IdSet.of([cpus[0]]), IdSet.of([sixth]))
        assert one.mask | other.mask <= main.mask and len(main.mask) == 3
        server.numapin("move w")
        assert len(one.mask) == len(other.mask) == 1 and one.mask.first < other.mask.first
        assert one.mask | other.mask <= main.mask == server.cpus("w") <= ids("0-7")
        shrunk = server.numapin("update w --cpus 1")
        assert (
            "1 pinned thread lost" in shrunk["warnings"][0] and one.mask == other.mask == main.mask
        )
        server.numapin("release w")
        assert other.mask == main.mask  # no kernel remembers the lost pin


def test_tmpfs_files_that_cannot_follow_a_move_are_named(server):
    server.place("w", "--cpus 2").tmpfs = {0: 60 << 20}
    assert server.numapin("rebalance")["stays"] == []
    assert "60Mi tmpfs" in server.numapin("move w --to 1")["warnings"][0]
    (stay,) = server.numapin("rebalance", status=1)["stays"]
    assert "60Mi" in stay["reason"] and "tmpfs" in stay["reason"]


def test_a_mask_that_it_came_with_grows_with_it_and_comes_back(server):
    process = server.host.spawn()
    process.own_mask, process.size = ids("4-5"), 64 << 20
    server.numapin(f"place w --pid {process.pid} --cpus 2")
    server.numapin("update w --cpus 4")
    assert ids("4-5") <= process.mask and len(process.mask) == 4
    server.numapin("move w")
    assert process.node == 1
    server.numapin("release w")
    assert (process.mask, process.node) == (ids("4-5"), 0)


def test_a_memory_policy_follows_there_and_back(server):
    process = server.host.spawn()
    process.bound_to, process.node = ids("1"), 1
    server.numapin(f"place w --pid {process.pid} --cpus 2")
    for node in (0, 1):
        server.numapin("move w")
        assert (process.bound_to, process.node) == (IdSet.of([node]), node)


def test_a_list_inside_its_cgroup_follows(server):
    server.host.spawn("/plain/inner")
    server.numapin("place w --cgroup /plain --cpus 2")
    server.host.cgroups.write("/plain", "cgroup.subtree_control", "+cpuset")
    server.host.cgroups.write("/plain/inner", "cpuset.cpus", str(server.cpus("w")))
    server.numapin("update w --cpus 4")
    assert server.host.cgroups.get("/plain/inner").cpus == server.cpus("w")


def test_hugepages_move_and_the_pools_follow():
    with Server(CONFIG) as server:
        process = server.place("w", "--cpus 2 --hugepages 2Mi=16Mi")
        process.hugepages = {process.node: 6}
        assert (
            "uses 12Mi of 2Mi hugepages"
            in server.numapin("update w --hugepages 2Mi=8Mi", 1)["error"]
        )
        server.numapin("update w --hugepages 2Mi=32Mi")
        server.numapin("move w")
        assert process.hugepages == {process.node: 6}
        assert [server.host.hardware.hugepages(n) for n in (process.node, 1 - process.node)] == [
            16,
            0,
        ]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("update w --cpus 8", 1, "it stays on node 1, which lacks 2 CPUs"),
        ("update w --memory 32Mi", 1, "it uses 64Mi of memory"),
        (f"update w --vf {PF}=1", 1, "devices cannot change"),
        ("update w --count 2", 2, "with a count"),
        ("update w", 2, "no file in workloads.d"),
        ("update x --cpus 1", 2, "no workload is named x"),
        ("move w", 1, "node 0"),
        ("move w --to 7", 2, "no node 7"),
        ("move other", 1, "movable = false"),
    ],
)
def test_a_refusal_changes_nothing(server, line, status, words):
    server.place("w", f"--cpus 2 --memory 128Mi --near {PF}").size = 64 << 20
    server.place("other", f"--cpus 2 --near {PF} --movable false")
    before, claims = server.state(), server.claims()
    for flags in ("--dry-run", ""):
        assert words in server.numapin(f"{line} {flags}", status)["error"]
    assert not server.changes_since(before) and server.claims() == claims


def test_a_dry_run_says_what_then_happens(server):
    server.place("w", "--cpus 2")
    for line in ("update w --cpus 3", "move w"):
        before, planned = server.state(), server.numapin(f"{line} --dry-run")
        assert planned["dry_run"] and planned["changed"] and not server.changes_since(before)
        assert server.numapin(line)["cpus"] == planned["cpus"] == str(server.cpus("w"))


def test_what_cannot_move_safely_stays_with_the_reason():
    with Server(CONFIG) as server:
        server.place("vf", "--cpus 1 --vf bound=1")
        server.place("dma", "--cpus 1").open_files = ["/dev/nvidia0"]
        server.place("full", "--cpus 1").size = 3 << 30
        pinned = server.host.spawn()
        pinned.own_mask = ids("15")
        server.numapin(f"place hand --as-is --pid {pinned.pid}")
        server.numapin("place vm --cpus 1 --memory 64Mi --spec hw:cpu_policy=dedicated")
        server.numapin("place ahead --cpus 1")
        for name, words in {
            "vf": "it holds 0000:",
            "dma": "has /dev/nvidia0 open",
            "full": "3Gi of its memory would move",
            "hand": "made by hand",
            "vm": "it is a VM",
            "ahead": "it has not started",
        }.items():
            assert words in server.numapin(f"move {name}", status=1)["error"]


def test_a_declared_unit_follows_its_edited_file_without_a_restart(server):
    server.declare("u", "cpus = 2")
    process = server.start("u")
    first = process.mask
    server.declare("u", "cpus = 4")
    assert server.numapin("update u")["changed"] and first <= process.mask
    assert server.numapin("update u")["changed"] is False and len(process.mask) == 4
    assert "its next start" in server.numapin("update u --cpus 5")["warnings"][0]
    moved = ids(server.numapin("move u")["cpus"])
    restarted = server.start("u").mask
    assert len(restarted) == 4 and restarted <= moved


def test_a_container_is_resized_and_moved(server):
    process = server.container("c", name="w", cpus=2)
    server.numapin("update w --cpus 4")
    assert ids(server.numapin("move w")["cpus"]) == process.mask and len(process.mask) == 4


CHANGES = ("update w --cpus 4", "update w --cpus 1", "update w --cpus 500m", "move w", "drain 0")
QUICK = {("update w --cpus 4", "6.12", True), ("move w", "6.1", True)}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=() if case in QUICK else pytest.mark.slow, id=str(case))
        for line in CHANGES
        for host in ("6.12", "6.1", "6.12 without systemd")
        for case in ((line, host, True), (line, host, False))
    ],
)
@pytest.mark.no_cover
def test_at_any_step_it_has_the_old_grant_or_the_new_one_whole(case):
    line, host, crash = case
    for step in count(1):
        with lived_in(**HOSTS[host]) as server:
            process, before = server.host.spawn(), server.state()
            server.numapin(f"place w --pid {process.pid} --cpus 2 --hugepages 2Mi=8Mi")
            old = server.claims()["w"]
            thread = thread_of(server, "w", IdSet.of([old.placement.cpus.first]))
            process.hugepages = {0: 4}
            planned = server.command(f"{line} --dry-run --json").json
            new = next(one for one in planned.get("moves", [planned]) if one["name"] == "w")
            with server.trapped(step, crash) as trap:
                server.command(line)
            invariants.assert_nothing_is_granted_twice(server)
            server.reconcile()
            now = server.claims()["w"]
            assert now.placement == old.placement or str(now.placement.cpus) == new["cpus"]
            assert now.state == "active" and not now.degraded, trap.sprung_at
            assert "is_repinning" not in now.undo and process.mask == process.allowed
            assert {process.node, *process.hugepages} <= set(now.placement.mems), trap.sprung_at
            assert thread.mask == IdSet.of([now.placement.cpus.first]) or "500m" in line, (
                trap.sprung_at
            )
            invariants.assert_in_force(server, now)
            invariants.assert_no_cpu_is_leaked(server)
            server.host.kill(thread)
            process.hugepages, process.node = {}, 0
            server.numapin("release w")
            assert_as_it_was(server, before, trap)
            if not trap.sprung_at:
                assert step > 5 and now.placement != old.placement
                return
