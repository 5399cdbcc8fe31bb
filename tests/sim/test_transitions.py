"""Each story whole, cut short at each of its steps, and with a fault planted in an effect."""

from itertools import count
from pathlib import Path

import pytest

from numapin.enforce.effects import EFFECTS
from numapin.lifecycle.claiming import grant
from numapin.workloads.unit import of_unit
from tests.sim import invariants
from tests.sim.stories import STORIES, lived_in

NEIGHBOURS = {"neighbour", "web"}


def own_claims(server):
    return [claim for name, claim in server.claims().items() if name not in NEIGHBOURS]


def clear_up(server):
    """The operator gives up on the workload."""
    for file in Path(server.site.workloads_dir).iterdir():
        server.stop(file.stem)
        file.unlink()
    for claim in own_claims(server):
        server.numapin(f"release {claim.name}")


def assert_as_it_was(server, before, trap):
    """Where a write to a VF failed, numapin must have said that it could not put it back."""
    server.reconcile()
    changes, said = server.changes_since(before), server.complaints + str(server.events)
    for address, function in server.host.network.functions.items():
        if not trap.crash and f"{address} was not put back" in said:
            changes.pop(address, None)
            changes.pop(f"irq {function.number}", None)
    assert not changes, trap.sprung_at


def left_behind(name):
    tell, host = STORIES[name]
    with lived_in(**host) as server:
        start, end = tell(server)
        before = server.state()
        start()
        (claim,) = own_claims(server)
        assert claim.state == "active" and server.changes_since(before)
        for one in server.claims().values():
            invariants.assert_in_force(server, one)
        end()
        return server.changes_since(before)


@pytest.mark.parametrize("name", STORIES)
def test_a_release_puts_back_all_that_the_claim_changed(name):
    assert not left_behind(name)


# These two act only on a change of a grant, and test_changes.py holds them to that.
RESTORING = [effect for effect in EFFECTS if type(effect).__name__ not in ("OwnPins", "Pages")]


@pytest.mark.parametrize("effect", RESTORING, ids=lambda effect: type(effect).__name__)
def test_an_effect_that_restores_nothing_is_noticed(effect, monkeypatch):
    """So a new effect needs a story that uses it, and a part in `Server.state`."""
    monkeypatch.setattr(effect, "restore", lambda *_: None)
    assert any(map(left_behind, STORIES))


# Between them, these reach every effect's writes. make test-all has the rest.
# Measuring coverage would make them three times as slow.
QUICK = {
    ("a_process on 6.12", True),
    ("a_process on 6.1 without systemd", False),
    ("a_plain_cgroup on 6.1 without systemd", True),
    ("an_adopted_unit on 6.12", False),
    ("a_pods_container on 6.12", True),
}


@pytest.mark.parametrize("phase", ["claim", "release"])
@pytest.mark.parametrize(
    ("name", "crash"),
    [
        pytest.param(name, crash, marks=() if (name, crash) in QUICK else pytest.mark.slow)
        for name in STORIES
        for crash in (True, False)
    ],
)
@pytest.mark.no_cover
def test_at_any_step_it_goes_on_or_goes_back(name, phase, crash):
    tell, host = STORIES[name]
    for step in count(1):
        with lived_in(**host) as server:
            start, end = tell(server)
            before = server.state()
            if phase == "release":
                start()
            with server.trapped(step, crash) as trap:
                (start if phase == "claim" else end)()
            if not trap.sprung_at:
                assert step > 5
                return
            invariants.assert_nothing_is_granted_twice(server)
            server.reconcile()
            for claim in server.claims().values():
                assert claim.state in ("active", "idle") and not claim.degraded, trap.sprung_at
                if claim.state == "active":
                    invariants.assert_in_force(server, claim)
            invariants.assert_no_cpu_is_leaked(server)
            clear_up(server)
            assert_as_it_was(server, before, trap)


@pytest.mark.parametrize("crash", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.no_cover
def test_a_running_workload_has_its_old_grant_or_its_new_one(crash):
    """With other devices too, as at the restart of a declared unit."""
    for step in count(1):
        with lived_in() as server:
            process, before = server.service("w"), server.state()
            server.numapin("place w --unit w --cpus 2 --hugepages 2Mi=8Mi --vf bound=1")
            old = server.claims()["w"]
            request = old.request._replace(millicpus=4000, hugepages={}, vfs={"tagged": 1})
            with server.trapped(step, crash) as trap, server.session() as session:
                grant(session, request, of_unit(server.host, "w.service", ""))
            invariants.assert_nothing_is_granted_twice(server)
            server.reconcile()
            now = server.claims()["w"]
            assert now.request == request or now.placement == old.placement, trap.sprung_at
            assert now.state == "active" and process.mask == now.placement.cpus
            invariants.assert_in_force(server, now)
            invariants.assert_no_cpu_is_leaked(server)
            server.numapin("release w")
            assert_as_it_was(server, before, trap)
            if not trap.sprung_at:
                assert len(now.placement.cpus) == 4 and not now.placement.cpus & old.placement.cpus
                return
