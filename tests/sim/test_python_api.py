"""numapin.Agent gives what the commands print, and raises what they report."""

from typing import get_type_hints

import pytest

import numapin
from numapin.api import shapes
from numapin.inputs.request import KEYS
from tests.sim.server import PF


@pytest.fixture
def agent(server, monkeypatch):
    monkeypatch.setattr("numapin.api.agent.LiveHost", lambda: server.host)
    return numapin.Agent(config=server.site.config_path, state_dir=server.site.state)


def test_each_result_is_the_commands_json_and_has_its_declared_keys(server, agent):
    request = numapin.Request(cpus=2, memory="64Mi", cpu_policy="static")
    results = {shapes.Topology: agent.topology(), shapes.Plan: agent.plan(request)}
    assert results[shapes.Topology] == server.numapin("topology")
    assert results[shapes.Plan] == server.numapin("plan --cpus 2 --memory 64Mi")
    with agent.claim("w", request, pid=server.host.spawn().pid) as placed:
        assert agent.status() == server.numapin("status")
        assert agent.update("w", {"cpus": 3}, dry_run=True) == server.numapin(
            "update w --cpus 3 --dry-run"
        )
        assert agent.drain(0, dry_run=True) == server.numapin("drain 0 --dry-run")
        results |= {
            shapes.Placed: placed,
            shapes.Status: agent.status("w"),
            shapes.Changed: agent.move("w", to=1),
            shapes.Moves: agent.rebalance({"cpus": 8}),
        }
        assert results[shapes.Moves]["moves"][0]["mems"] == "0"
    assert not server.claims()
    results[shapes.Released] = agent.release("w")
    for shape, result in results.items():
        assert get_type_hints(shape).keys() <= result.keys(), shape
    assert {key.replace("_", "-") for key in get_type_hints(numapin.Request)} <= set(KEYS)


def test_a_claim_ends_with_its_block_unless_it_was_there_before(server, agent):
    pid = server.host.spawn().pid
    with pytest.raises(KeyError), agent.claim("w", {"cpus": 1}, pid=pid):
        with agent.claim("w", {"cpus": 1}, pid=pid):
            pass
        raise KeyError(server.cpus("w"))
    assert [event["kind"] for event in server.numapin("events")["events"]] == [
        "claimed",
        "released",
    ]


def test_errors_are_those_of_the_commands(server, agent):
    pid = server.host.spawn().pid
    with pytest.raises(numapin.Refused) as refused:
        agent.place("w", {"cpus": 99, "near": (PF,)}, pid=pid)
    printed = server.numapin(f"place w --pid {pid} --cpus 99 --near {PF}", status=1)
    assert (refused.value.message, refused.value.hint) == (printed["error"], printed["hint"])
    for request in ({"cpus": "two"}, {"cpu": 1}, {"cpus": object()}, ["cpus"]):
        with pytest.raises(numapin.BadInput):
            agent.plan(request)
