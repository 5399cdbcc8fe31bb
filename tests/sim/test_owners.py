"""A workload keeps what its owner gave it: its unit, its limits, its pins and its memory policy."""

import pytest

from numapin.lifecycle import running
from numapin.model.idset import IdSet
from numapin.model.request import Request
from tests.sim.server import FAR_PF, PF, Server

MI = 1 << 20
TWO_CPUS = Request("r", millicpus=2000).classified()


def test_a_process_takes_its_units_limits_and_lifetime_along(server):
    main = server.service(
        "a", **{"memory.max": "1048576", "pids.max": "9", "cpu.max": "5000 100000"}
    )
    for name, cpus, quota in (("alone", "2", "max 100000"), ("shared", "500m", "5000 100000")):
        process = server.host.spawn(main.cgroup.path)
        server.numapin(f"place {name} --pid {process.pid} --cpus {cpus}")
        limits = process.cgroup.limits
        assert (limits["memory.max"], limits["pids.max"], limits["cpu.max"]) == (
            "1048576",
            "9",
            quota,
        )
        assert server.host.systemd.units[f"numapin-{name}.scope"].stops_with == "a.service"


def test_a_grant_never_loosens_a_units_limits(server):
    server.configure("[memory]\ncap = true")
    own = {"memory.max": "1048576", "cpu.max": "5000 100000", "cpu.weight": "7"}
    tight, loose = (
        server.service("tight", **own),
        server.service("loose", **{"memory.max": str(99 * MI)}),
    )
    for name in ("tight", "loose"):
        server.numapin(f"place {name} --unit {name} --cpus 500m --memory 64Mi")
    assert tight.cgroup.limits.items() >= own.items()
    assert loose.cgroup.limits["memory.max"] == str(64 * MI)


def test_run_stays_in_the_service_whose_main_process_it_is(server):
    launcher = server.service("a")
    child, before = server.host.spawn(launcher.cgroup.path), server.state()
    with server.session() as session:
        started = running.start(session, TWO_CPUS, launcher.pid, child.pid)
    assert started.in_place and launcher.cgroup.path == "/system.slice/a.service"
    assert f"NUMAPIN_CPUS={launcher.mask}" in started.variables and len(launcher.mask) == 2
    server.host.kill(child)
    server.stop("a")
    server.reconcile()
    assert not server.claims() and not server.changes_since(before)


def test_any_other_run_gets_a_scope_and_its_launchers_mask_holds_nothing(server):
    cgroup = server.service("a").cgroup.path
    launcher, child = server.host.spawn(cgroup), server.host.spawn(cgroup)
    launcher.own_mask = child.own_mask = IdSet.parse("8-9")
    with server.session() as session:
        request = TWO_CPUS._replace(millicpus=8000, near=(PF,))
        started = running.start(session, request, launcher.pid, child.pid)
    assert not started.in_place and "numapin" in child.cgroup.path
    server.host.kill(child)
    with server.session() as session:
        running.finish(session, "r", started.claim.cgroup_id)
    assert not server.claims()


def declare(server, own_lines, request="cpus = 2"):
    server.host.tree.put("etc/systemd/system/u.service", f"[Service]\n{own_lines}")
    server.declare("u", request)


@pytest.mark.parametrize(
    ("lines", "cpus"),
    [
        ("NUMAPolicy=bind\nNUMAMask=1", "8-15"),
        ("AllowedMemoryNodes=1", "8-15"),
        ("CPUAffinity=2\nCPUAffinity=\n CPUAffinity = 12 \\\n 14", "12,14"),
        ("AllowedCPUs=4-13\nCPUAffinity=12-15\n#CPUAffinity=2-3", "12-13"),
    ],
)
def test_a_declared_units_own_pins_are_obeyed(server, lines, cpus):
    declare(server, lines)
    foretold = server.numapin("plan")["workloads"][0]["cpus"]
    mask = server.start("u").mask
    assert str(mask) == foretold and len(mask) == 2 and mask <= IdSet.parse(cpus)


def test_a_declared_units_pin_that_cannot_be_obeyed_is_named(server):
    declare(server, "NUMAPolicy=bind\nNUMAMask=1", f'cpus = 2\nnear = ["{FAR_PF}"]')
    assert "u.service itself is pinned to node 1 (NUMAMask=" in " ".join(server.start("u").split())


def test_a_unit_is_not_adopted_away_from_the_affinity_that_its_commands_start_with(server):
    server.service("u")
    server.host.tree.put("etc/systemd/system/u.service", "CPUAffinity=2-3")
    assert (
        "pinned to CPUs 2-3" in server.numapin(f"place u --unit u --cpus 2 --near {PF}", 1)["error"]
    )
    server.host.tree.put("etc/systemd/system/u.service", "AllowedCPUs=2-3")  # which we replace
    assert server.numapin(f"place u --unit u --cpus 2 --near {PF}")["cpus"] == "8-9"


def test_a_released_unit_has_its_own_affinity_again(server):
    declare(server, "CPUAffinity=9-12")
    process = server.start("u")
    server.numapin("release u")
    assert str(process.mask) == "9-12"


@pytest.mark.parametrize("daemon", [False, True])
def test_a_limit_that_the_owner_sets_meanwhile_outlasts_the_release(server, daemon):
    process = server.service("a", **{"cpu.max": "50000 100000"})
    server.numapin("place a --unit a --cpus 2")
    server.host.systemd.set("a.service", {"cpu.max": "20000 100000"})
    if daemon:
        server.reconcile()
        assert process.cgroup.limits["cpu.max"] == "max 100000"
    server.numapin("release a")
    server.host.systemd.reload()
    assert process.cgroup.limits["cpu.max"] == "20000 100000"


def bound_service(server, name="a"):
    process = server.service(name)
    process.own_mask, process.bound_to, process.node = IdSet.parse("12-13"), IdSet.of([1]), 1
    return process


@pytest.mark.parametrize("linux", ["6.12", "6.1"])
def test_a_pinned_unit_is_adopted_where_it_is_and_ends_as_it_began(linux):
    with Server(linux=linux) as server:
        process = bound_service(server)
        for command in ("place a --unit a --cpus 2", "release a"):
            server.numapin(command)
            assert (str(process.mask), str(process.bound_to), process.node) == ("12-13", "1", 1)


def test_one_that_is_asked_to_move_is_warned_and_gets_its_memory_back(server):
    process = bound_service(server)
    placed = server.numapin(f"place a --unit a --cpus 2 --near {FAR_PF}")
    assert process.node == 0 and "memory policy" in placed["warnings"][0]
    server.numapin("release a")
    assert (str(process.mask), process.node) == ("12-13", 1)


@pytest.mark.parametrize("node", [0, 1])
def test_an_unpinned_unit_is_adopted_beside_its_memory(server, node):
    process = server.service("a")
    process.node, process.size = node, 100 * MI
    assert server.numapin("place a --unit a --cpus 2")["mems"] == str(node)


def test_the_services_of_an_adopted_slice_are_named(server):
    server.service("a"), server.service("b")
    placed = server.numapin("place all --cgroup /system.slice --cpus 2")
    assert "a.service, b.service" in placed["warnings"][0]


@pytest.mark.parametrize("target", ["--unit a", "--pid {pid}", "among others"])
def test_as_is_records_a_pin_and_changes_nothing(server, target):
    process = bound_service(server)
    if target == "among others":
        target, _ = "--pid {pid}", server.host.spawn(process.cgroup.path)
    command, before = f"place a --as-is {target.format(pid=process.pid)}", server.state()
    placed = server.numapin(command)
    assert (placed["cpus"], placed["mems"], placed["fence"]) == ("12-13", "1", "none")
    assert server.numapin(command)["changed"] is False
    server.reconcile()
    assert server.changes_since(before).keys() <= {process.cgroup.path}  # its label
    refusal = server.numapin(f"plan --cpus 8 --near {PF}", 1)["workloads"][0]
    assert [s["held_by"] for s in refusal["shortages"] if s["node"] == 1] == [["a (12-13)"]]

    for changed in ("12-14", "12"):
        process.own_mask = IdSet.parse(changed)
        assert f"has changed to {process.own_mask.named('CPU')}" in server.status()["a"]["reason"]
    process.own_mask = IdSet.parse("12-13")
    server.numapin("release a")
    assert not server.changes_since(before)


def test_as_is_refuses_what_it_cannot_record(server):
    server.service("free")
    bound_service(server), bound_service(server, "twin")
    server.numapin("place a --as-is --unit a")
    for words, status, cause in (
        ("--unit free", 1, "not pinned"),
        ("--unit twin", 1, "a holds CPUs 12-13"),
        ("--unit twin --cpus 3", 1, "pinned to CPUs 12-13"),
        (f"--unit twin --near {PF}", 2, "reads the placement from the host"),
        ("--cpus 2", 2, "needs something that runs"),
    ):
        assert cause in server.numapin(f"place b --as-is {words}", status)["error"]
    assert list(server.claims()) == ["a"]
