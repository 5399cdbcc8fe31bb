"""Exports, and scheduling over them."""

import json
import random

import pytest

from numapin.inputs.host_state import generation, read_state, state_view
from numapin.integrations.openstack.provider_tree import export
from numapin.model.config import Config, Identity
from numapin.model.hosts import HostState
from numapin.model.idset import IdSet
from numapin.model.placement import Holding
from numapin.model.quantity import GI
from numapin.model.request import Request
from numapin.plan.candidates import Candidates, query_for
from numapin.plan.planner import Planner
from numapin.plan.providers import ProviderTree
from tests.guests import machine_of, random_guest, random_host


def random_request(rng):
    if rng.random() < 0.6:
        return random_guest(rng)
    return Request(
        "w",
        rng.choice([500, 2000, 6000, 12000]),
        memory_bytes=rng.choice([0, 1, 3, 9]) * GI,
        hugepages=rng.choice([{}, {}, {GI: 3 * GI}]),
        devices=rng.choice([{}, {}, {"a": 2}]),
        policy=rng.choice(["best-effort", "restricted", "single-numa-node"]),
    )


def test_a_host_that_fits_is_a_candidate_and_fits_the_same_inside_its_allocation():
    rng, fitting, ruled_out = random.Random(3), 0, 0
    for _ in range(1500):
        machine, config, holdings = random_host(rng)
        host, request = HostState("h", machine, config, tuple(holdings)), random_request(rng)
        assert read_state(json.loads(json.dumps(state_view(host))), "")[:4] == host[:4]
        planner = Planner(machine, config)
        tree, placement = ProviderTree(host, planner.inventory), planner.attempt(request, holdings)
        lack = Candidates(tree.providers, query_for(request)).lack()
        ruled_out += bool(lack)
        if placement:
            fitting += 1
            assert not lack
            named = [p for p in tree.providers if p.name in tree.allocation_for(placement)]
            within = tuple(p.node for p in named if p.node is not None)
            kept = request._replace(among=tuple(a for p in named for a in p.devices))
            kept = kept._replace(within=within) if len(within) < len(machine.nodes) else kept
            assert tree.allocation_for(planner.attempt(kept, holdings)).keys() <= {
                p.name for p in named
            }
    assert min(fitting, ruled_out) > 400


@pytest.fixture
def fleet(file):
    def host(name, held="", nodes=2, traits=(), **groups):
        config = Config(host=Identity(traits=traits))
        holdings = (Holding("w", IdSet.parse(held)),)
        state = HostState(name, machine_of(nodes, 8, 1), config, holdings, groups)
        return file(f"fleet/{name}.json", json.dumps(export(state))).parent

    host("empty", traits=("CUSTOM_FAST",))
    host("half", "1-4,8-11", db=("w",))
    host("lopsided", "1-7")
    host("full", "1-14")
    return host("small", nodes=1)


def outcome(result):
    view = result.json
    steps = (view["candidates"], *view["filters"])
    return [one["host"] for one in view["ranked"]], {
        one["host"]: step["name"] for step in steps for one in step["out"]
    }


def test_three_phases_and_why_each_host_fell_out(cli, fleet):
    two_cells = "--cpus 6 --spec hw:numa_nodes=2"
    result = cli("schedule --json", fleet, two_cells)
    assert outcome(result) == (
        ["half", "empty"],
        dict.fromkeys(["full", "lopsided", "small"], "candidates"),
    )
    assert (
        result.json["candidates"]["query"]
        == "resources1=PCPU:3&resources2=PCPU:3&group_policy=isolate"
    )
    assert sorted(result.json["chosen"]["providers"].values()) == ["half:node0", "half:node1"]
    assert outcome(cli("schedule --json", fleet, two_cells, "--strategy spread"))[0] == [
        "empty",
        "half",
    ]
    assert outcome(cli("schedule --json", fleet, "--cpus 6"))[1] == {
        "full": "candidates",
        "half": "numa",
    }
    text = cli("schedule", fleet, "--cpus 6").out
    assert (
        "full: it has 1 PCPU free, not 6" in text
        and "half: policy restricted needs it on one" in text
    )
    assert cli("schedule", fleet, "--cpus 99").status == 1


def test_groups_and_traits(cli, fleet):
    def ranked(flags):
        return set(outcome(cli("schedule --json", fleet, "--cpus 2", flags))[0])

    everyone = {"empty", "half", "lopsided", "small"}
    assert ranked("--affinity new") == everyone and ranked("--affinity db") == {"half"}
    assert ranked("--anti-affinity db") == everyone - {"half"}
    assert cli("schedule", fleet, "--cpus 6 --affinity db").status == 1
    assert ranked("--spec trait:CUSTOM_FAST=required") == {"empty"}
    assert ranked("--spec trait:custom_fast=forbidden") == everyone - {"empty"}


def test_snapshots_lines_and_bad_files(cli, fleet, file, machine, tmp_path):
    machine.times(2, cores=32).nic("eth0", 1, 1, vfs=2)
    lines = file("all.jsonl", "\r\n".join(path.read_text() for path in fleet.iterdir()))
    chosen = cli("schedule --json", lines, "--from", machine.root, "--cpus 2 --vf eth0=1").json[
        "chosen"
    ]
    assert sorted(chosen["providers"].values()) == ["machine:0000:01:00.0", "machine:node1"]
    assert chosen["generation"] == cli("export --from", machine.root).json["generation"]
    (tmp_path / "none").mkdir()
    for paths, message in (
        ((lines, fleet), "is also in"),
        ((file("a.json", '{"state": {"version": 2}}'),), "upgrade numapin"),
        ((file("b.json", "{}"),), "not a host's state"),
        ((tmp_path / "none",), "no host in here"),
    ):
        result = cli("schedule", *paths, "--cpus 1")
        assert result.status == 2 and message in result.err


def test_the_generation_moves_with_claims_and_not_with_pages_in_use():
    machine = machine_of(2, 4, 1, lambda: {GI: 2})
    host = HostState("h", machine, Config())
    touched = [n._replace(hugepages={GI: n.hugepages[GI]._replace(free=0)}) for n in machine.nodes]
    assert generation(host) == generation(
        host._replace(machine=machine._replace(nodes=tuple(touched)))
    )
    assert generation(host) != generation(host._replace(holdings=(Holding("w", IdSet(2)),)))


def test_a_node_resource_topology(cli, machine):
    machine.times(2, pages={GI: (4, 3)})
    zones = cli("export --format nrt --from", machine.root).json["zones"]
    available = [{r["name"]: r["available"] for r in zone["resources"]} for zone in zones]
    assert [(one["cpu"], one["hugepages-1Gi"]) for one in available] == [
        ("3", str(3 * GI)),
        ("4", str(3 * GI)),
    ]
