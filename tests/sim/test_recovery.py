"""The ledger never forgets: later versions, damage, power cuts, and the lock."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from numapin.ledger import lock
from tests.sim.server import PF
from tests.sim.stories import EVERYTHING, lived_in


def damage(server):
    (server.state_dir / "ledger.sqlite").write_bytes(b"damage" * 1000)


def as_a_later_version(server, change):
    with closing(sqlite3.connect(server.site.folders.ledger_file)) as db, db:
        for name, text in db.execute("SELECT name, claim FROM claims").fetchall():
            change(claim := json.loads(text))
            db.execute("UPDATE claims SET claim = ? WHERE name = ?", (json.dumps(claim), name))
            (server.run_dir / f"claims/{name}.json").write_text(json.dumps(claim))


def stored(server, name):
    return json.loads((server.run_dir / f"claims/{name}.json").read_text())


def test_a_claim_with_an_unknown_field_keeps_its_grant_and_the_field(server):
    server.declare("u", "cpus = 2")
    cpus = server.start("u").mask
    as_a_later_version(server, lambda claim: claim.update(governor="performance"))
    assert not server.place("b", "--cpus 2").mask & cpus
    server.stop("u")
    server.reconcile()
    assert server.start("u").mask == cpus and stored(server, "u")["governor"] == "performance"
    assert not server.complaints and not list(server.state_dir.glob("*damaged*"))


def test_a_claim_of_an_unknown_kind_is_held_and_never_touched(server):
    process = server.place("a", "--cpus 2")
    cpus = process.mask
    as_a_later_version(server, lambda claim: claim.update(kind="enclave"))
    server.host.kill(process)
    server.reconcile()
    assert not server.place("b", "--cpus 2").mask & cpus
    assert server.numapin("release a", status=3)["hint"] == "upgrade numapin"


def test_a_release_names_what_only_a_later_version_could_restore(server):
    server.place("a", "--cpus 2")
    as_a_later_version(server, lambda claim: claim["undo"].update(governors={"2": "powersave"}))
    assert "is not restored: governors" in server.command("release a").err


def test_damage_at_a_power_cut_loses_no_grant_that_was_set_aside(server):
    server.place("gone", "--cpus 3")
    server.declare("u", "cpus = 2")
    server.start("u")
    server.numapin(f"place vm --cpus 2 --memory 64Mi --vf {PF}=1 --spec hw:cpu_policy=dedicated")
    grants = {name: server.claims()[name].placement for name in ("u", "vm")}
    server.reboot()
    damage(server)
    server.reconcile()
    assert {name: claim.placement for name, claim in server.claims().items()} == grants
    assert server.told("recovered")[1] == "recovered from their copies: u, vm"


def test_with_no_ledger_and_no_copies_what_runs_is_found_and_released_whole():
    with lived_in() as server:
        process, before = server.host.spawn(), server.state()
        server.numapin(f"place a --pid {process.pid} {EVERYTHING}")
        claims = server.claims()
        damage(server)
        shutil.rmtree(server.run_dir / "claims")
        assert server.claims() == claims  # a reader finds them too
        outcome = server.command("place b --json --vf bound=3")
        assert claims["a"].placement.devices[0].pci_address not in outcome.json["devices"]
        assert "recovered from the running host: a, neighbour, web" in outcome.err
        assert "not recovered: any grant that was set aside" in outcome.err
        server.numapin("release a")
        server.numapin("release b")
        assert not server.changes_since(before)


def test_what_runs_without_a_label_is_named(server):
    server.place("old", "--cpus 2").cgroup.attributes.clear()
    shutil.rmtree(server.state_dir)
    assert (
        "not recovered: what runs in /numapin.slice/numapin-old.scope"
        in server.command("release x").err
    )


def test_a_ledger_without_labels_or_durable_copies_gets_them_at_its_first_use(server):
    server.declare("u", "cpus = 2")
    server.start("u").cgroup.attributes.clear()
    shutil.rmtree(server.state_dir / "kept")
    with closing(sqlite3.connect(server.site.folders.ledger_file)) as db, db:
        db.execute("DELETE FROM counters WHERE name = 'copied'")
    server.numapin("release absent")
    assert server.host.cgroups.get("/system.slice/u.service").attributes
    assert (server.state_dir / "kept/u.json").exists()


def test_a_boot_frees_what_ran_and_undoes_nothing(server):
    server.service("a")
    server.numapin("place a --unit a --cpus 2")
    server.reboot()
    successor = server.service("a", **{"cpuset.cpus": "4-5"})
    assert server.status() == {}
    server.reconcile()
    assert server.claims() == {} and str(successor.mask) == "4-5"


@contextmanager
def stopped_holder(server):
    script = "import fcntl, os, sys; fcntl.flock(os.open(sys.argv[1], os.O_RDWR), fcntl.LOCK_EX); print(flush=True); os.kill(os.getpid(), 19)"
    with subprocess.Popen(
        [sys.executable, "-c", script, server.state_dir / "lock"], stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        try:
            yield holder.pid
        finally:
            holder.kill()


def test_a_command_says_whom_it_waits_for_and_gives_up(server, monkeypatch):
    monkeypatch.setattr(lock, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(lock, "PATIENCE_SECONDS", 0.5)
    server.place("a", "--cpus 1")
    with stopped_holder(server) as pid:
        outcome = server.command("release a")
        assert list(server.status()) == ["a"]
    assert outcome.status == 3 and f"kill -CONT {pid}" in outcome.err
    assert f"waiting up to 0.5s for the ledger's lock, held by pid {pid}" in outcome.err
    assert server.numapin("release a")["changed"]


def test_a_claim_under_way_is_shown_and_one_that_crashed_is_not(server):
    with server.trapped(8, crash=True):
        server.place("a", "--cpus 1")
    with stopped_holder(server):
        assert server.status()["a"]["state"] == "claiming"
    assert server.status() == {}
