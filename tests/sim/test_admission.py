"""What plan says is what then happens, and advice that is followed works."""

import random
import re

import pytest

from numapin.model.errors import Refused
from numapin.model.idset import IdSet
from tests.sim.server import FAR_PF, PF, Server


def planned(server, flags="", status=0):
    return {view["name"]: view for view in server.numapin(f"plan {flags}", status)["workloads"]}


def test_declared_units_that_fit_only_together_are_planned_as_they_then_start(server):
    for name, cpus in (("a", 2), ("b", 2), ("c", 5), ("d", 6)):
        server.declare(name, f'cpus = {cpus}\npolicy = "single-numa-node"')
    plan = planned(server)
    assert {name: str(server.start(name).mask) for name in "abcd"} == {
        name: view["cpus"] for name, view in plan.items()
    }


def test_a_unit_that_cannot_grow_beside_what_runs_is_refused_by_plan_too(server):
    server.declare("u", f'cpus = 2\nnear = ["{PF}"]')
    server.start("u")
    server.place("rest", f"--cpus 5 --near {PF}")
    server.place("other", "--cpus 2")
    server.declare("u", f'cpus = 4\nnear = ["{PF}"]')
    plan = planned(server, status=1)
    assert not plan["u"]["admit"]
    assert plan["rest"]["moves_from"] is plan["other"]["moves_from"] is None
    assert "cannot place u" in server.start("u")
    assert server.claims()["u"].state == "idle" and len(server.cpus("u")) == 2


def test_plan_says_that_a_unit_moves_only_if_its_restart_moves_it(server):
    server.place("first", "--cpus 6")
    server.declare("u", "cpus = 2")
    before = server.start("u").mask
    server.numapin("release first")  # anew, it would now be packed onto node 0
    assert planned(server)["u"]["moves_from"] is None and server.start("u").mask == before
    server.configure(f'[cpu]\nreserved = "0,{before.first}"')
    view = planned(server)["u"]
    assert view["moves_from"]["cpus"] == str(before) != view["cpus"] == str(server.start("u").mask)


def test_plan_leaves_room_for_a_declared_unit_that_has_not_started(server):
    server.declare("u", f'cpus = 7\nnear = ["{PF}"]')
    assert not planned(server, f"--cpus 2 --near {PF}", status=1)["workload"]["admit"]
    server.numapin(f"place w --cpus 2 --near {PF}", status=1)


def test_plan_counts_on_the_vfs_that_the_first_claim_makes(server):
    server.host.network.set_vf_count(server.host.network.named(PF).address, 0)
    server.configure(f'[pools.p]\npf = "{PF}"\ncreate-vfs = 3')
    devices = planned(server, "--vf p=3")["workload"]["devices"]
    server.place("w", "--vf p=3")
    assert server.status()["w"]["devices"] == devices


def test_a_workload_that_must_stay_near_its_nic_is_not_told_to_move_away(server):
    server.place("a", f"--cpus 5 --near {FAR_PF}")
    advice = planned(server, f"--cpus 4 --near {FAR_PF}", status=1)["workload"]["suggestions"]
    assert advice[-1] == "move a off this host, or release it"


def follow(server, advice, request, requests):
    """Returns the request to make next."""
    if found := re.fullmatch(r"ask for (\d+) CPUs?", advice):
        return re.sub(r"--cpus \d+", f"--cpus {found[1]}", request)
    if found := re.search(r": (--.*)", advice):
        return f"{request} {found[1]}"
    if found := re.match(r"move (\w+)", advice):
        server.numapin(f"release {found[1]}")
        if "off this host" not in advice:
            server.place("new", request)
            return requests[found[1]]
        return request
    if advice.startswith("numapin rebalance"):
        server.numapin(f"rebalance {request}")
        return request
    if found := re.match(r"take (\w+) out of workloads.d", advice):
        server.undeclare(found[1])
        server.stop(found[1])
        return request
    assert advice.startswith("ask for no nearness") or " and " in advice, advice
    return None


@pytest.mark.parametrize("seed", range(12))
def test_advice_that_is_followed_works(seed):
    def host():
        rng, server, requests = random.Random(seed), Server(), {}
        server.declare("u", f"cpus = {rng.randint(1, 3)}")
        server.start("u")
        while True:
            near = rng.choice(["", f"--near {PF}", f"--near {FAR_PF}"])
            name, request = f"w{len(requests)}", f"--cpus {rng.randint(2, 5)} {near}"
            outcome = server.command(f"place {name} --json {request}")
            if outcome.status:
                return server, request, requests, outcome.json["suggestions"]
            requests[name] = request

    first, _, _, suggestions = host()
    with first:
        assert suggestions
    for advice in suggestions:
        server, request, requests, _ = host()
        with server:
            if changed := follow(server, advice, request, requests):
                assert server.command(f"place next {changed}").status == 0, advice


def test_a_shared_workload_is_told_the_cpus_that_status_shows(server):
    server.place("own", "--cpus 2")
    process = server.place("web", f"--cpus 500m --near {FAR_PF}")
    cpus = server.status()["web"]["cpus"]
    assert cpus == str(process.mask) == "0-1,4-7"
    assert server.numapin("env web")["environment"]["NUMAPIN_CPUS"] == cpus
    assert server.numapin("env web --format dpdk")["arguments"][:2] == ["-l", cpus]
    assert f"--cpuset-cpus={cpus}" in server.numapin("env web --format podman")["arguments"]
    variables = server.precreate("c", cpus="500m", near=FAR_PF)["process"]["env"]
    assert f"NUMAPIN_CPUS={cpus}" in variables


@pytest.mark.parametrize("free_on_node_0", [2, 3, 4])
def test_a_pod_under_pod_scope_lands_where_its_manifest_was_planned(server, free_on_node_0):
    server.place("filler", f"--cpus {7 - free_on_node_0} --near {FAR_PF}")
    containers = ", ".join(
        f"{{name: c{n}, resources: {{limits: {{cpu: {cpus}, memory: 200Mi}}}}}}"
        for n, cpus in enumerate((2, 1.5, 0.5))
    )
    (manifest := server.folder / "pod.yaml").write_text(f"containers: [{containers}]")
    (view,) = planned(server, f"-f {manifest} --scope pod").values()
    process, _ = server.pod_container(server.pod("p", 4, scope="pod"), "c0", 2)
    assert str(process.mask) == view["containers"][0]["cpus"]


def test_a_pod_whose_sum_fits_no_node_gets_its_exclusive_cpus_as_planned(server):
    server.place("a", f"--cpus 4 --near {FAR_PF}")
    server.place("b", f"--cpus 5 --near {PF}")
    process, _ = server.pod_container(server.pod("p", 4, scope="pod"), "c0", 2)
    assert len(process.mask) == 2


def test_a_unit_that_runs_unplaced_is_degraded_and_fails_verify(server):
    server.declare("u", "cpus = 2")
    server.reconcile()
    assert server.status()["u"]["state"] == "idle"
    assert server.numapin("verify --for 0")["verdict"] == "not measured"
    server.service("u")
    assert "runs unplaced" in server.status()["u"]["reason"]
    (check,) = server.numapin("verify --for 0", status=1)["workloads"][0]["checks"]
    assert check["verdict"] == "failed" and "restart it" in check["remedy"]
    server.reconcile()
    server.numapin("place u --unit u")
    assert server.status()["u"]["state"] == "active"


def test_untouched_pages_of_a_grant_hide_no_neighbours_pages(server):
    server.host.hardware.resize_pool(1, 8)
    server.host.spawn().hugepages[1] = 4
    a = server.place("a", "--hugepages 2Mi=8Mi")
    server.numapin("place b --hugepages 2Mi=8Mi", status=1)
    a.hugepages[1] = 4
    server.host.hardware.resize_pool(1, 12)
    server.numapin("place b --hugepages 2Mi=8Mi")  # nor are its touched pages counted twice


def test_a_grant_is_not_taken_up_once_another_uses_its_device(server):
    vf = server.host.network.named(f"{PF}v0")
    with pytest.raises(Refused, match=f"{vf.address}.* is used by another"):
        server.container("c", lambda: vf.interface.addresses.append("192.0.2.7/24"), vfs=f"{PF}=1")
    assert vf.interface.addresses == ["192.0.2.7/24"]


def test_a_pin_by_hand_on_a_released_unit_is_respected(server):
    process = server.service("a")
    server.numapin("place a --unit a --cpus 2")
    server.numapin("release a")
    server.host.systemd.set("a.service", {"cpuset.cpus": "2-3"})
    assert not IdSet.parse(planned(server, "--cpus 2")["workload"]["cpus"]) & process.mask
    assert not server.place("b", "--cpus 2").mask & process.mask
    assert str(process.mask) == "2-3"


def test_many_shared_workloads_are_summed_until_one_must_be_freed(server):
    processes = [server.place(f"w{n}", "--cpus 10m --memory 60Mi") for n in range(40)]
    request = (
        f"--memory {server.numapin('allocatable')['allocatable']['memory_bytes'] - (2340 << 20)}"
    )
    assert "w0" in server.command(f"place big {request}").err
    for process in processes[:2]:
        server.host.kill(process)
    server.numapin(f"place big {request}")
    assert len(server.claims()) == 39
