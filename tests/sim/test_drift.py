"""What the daemon repairs, what it only reports, and what is no drift."""

import pytest

from tests.sim.server import PF
from tests.sim.stories import EVERYTHING, lived_in


def vf_of(server, name):
    return server.host.network.functions[server.claims()[name].placement.devices[0].pci_address]


def rebind(server):
    vf = vf_of(server, "w")
    vf.override = ""
    server.host.network.unbind(vf.address)
    server.host.network.probe(vf.address)


def write(file, value):
    return lambda server: server.host.cgroups.write(server.claims()["w"].cgroup, file, value)


DRIFTS = {
    "its partition is member": write("cpuset.cpus.partition", "member"),
    "its mems are 0": write("cpuset.mems", "0"),
    "its memory.max is max": write("memory.max", "max"),
    "has VLAN 7, not 42": lambda server: setattr(vf_of(server, "w"), "vlan", 7),
    "has the MAC 02:00:00:00:00:07": lambda s: setattr(
        vf_of(s, "tagged"), "mac", "02:00:00:00:00:07"
    ),
    "is bound to igbvf, not vfio-pci": rebind,
    "node 1 had 0 of the 8 2Mi hugepages": lambda server: server.host.hardware.resize_pool(1, 0),
    "interrupts had changed: 25": lambda s: s.host.interrupts.steer(25, s.cpus("w")),
    "w.service.env is missing": lambda server: (server.run_dir / "env/w.service.env").unlink(),
}


@pytest.mark.parametrize("words", DRIFTS)
def test_drift_is_named_and_repaired(words):
    with lived_in() as server:
        server.service("w")
        server.numapin(f"place w --unit w {EVERYTHING}")
        server.place("tagged", "--vf tagged=1")
        server.reconcile()
        placed = server.state()
        assert not server.told("repaired")
        DRIFTS[words](server)
        server.reconcile()
        assert words in " ".join(server.told("repaired"))
        assert server.changes_since(placed).keys() <= {"irq 25"}
        assert not server.host.interrupts.masks[25] & server.cpus("w")


def test_a_vf_that_another_has_begun_to_use_is_reported_and_not_taken_back():
    with lived_in() as server:
        server.place("w", "--vf bound=1")
        rebind(server)
        vf_of(server, "w").interface.addresses.append("192.0.2.7/24")
        server.reconcile()
        assert "is bound to igbvf" in server.status()["w"]["reason"]
        assert "still in use" in server.command("release w").err


def test_a_restart_of_a_declared_unit_is_no_repair_and_logs_no_refusal(server):
    server.declare("u", f"cpus = 2\nvfs = {{ {PF} = 1 }}")
    cpus = server.start("u").mask
    vf_of(server, "u").interface.addresses.append("192.0.2.1/24")
    # The daemon hears of the new cgroup before the unit's hook has run.
    assert server.start("u", meanwhile=lambda: server.reconcile("u")).mask == cpus
    assert server.start("u").mask == cpus and server.reconcile("u") == "fine"
    assert not server.told("repaired") and not server.host.systemd.journal
    assert not vf_of(server, "u").interface.addresses


def test_an_adopted_unit_gets_its_partition_back_after_a_restart(server):
    server.service("a")
    server.numapin("place a --unit a --cpus 2")
    server.stop("a")
    assert server.service("a").mask == server.cpus("a")
    assert server.reconcile("a") == "fine" and not server.told("repaired")
    assert not server.host.processes[1].mask & server.cpus("a")


def test_what_cannot_be_repaired_is_degraded_until_it_can(server):
    server.service("a")
    server.numapin("place a --unit a --cpus 2")
    server.service("rival", **{"cpuset.cpus": str(server.cpus("a"))})
    assert server.reconcile("a") == "broken"
    server.reconcile()
    assert "partition" in server.status()["a"]["reason"] and server.reconcile("a") == "still broken"
    server.stop("rival")
    server.reconcile()
    assert server.status()["a"]["state"] == "active" and server.told("recovered")


def test_an_offline_cpu_or_a_vanished_vf_degrades_only_its_holder(server):
    process = server.place("a", f"--cpus 2 --vf {PF}=1")
    server.place("b", "--cpus 1")
    cpus, network = process.mask, server.host.network
    server.host.set_online(cpus.first, False)
    network.set_vf_count(network.named(PF).address, 0)
    server.reconcile()
    reasons = {name: view["reason"] for name, view in server.status().items()}
    assert reasons == {"a": "CPU 8: offline; VF 0000:81:10.0 has vanished", "b": None}
    server.host.set_online(cpus.first, True)
    network.set_vf_count(network.named(PF).address, 4)
    server.reconcile()
    assert server.status()["a"]["state"] == "active" and process.mask == cpus


def test_a_changed_config_moves_nothing_and_flags_only_what_no_longer_fits(server):
    a = server.place("a", "--cpus 3")
    server.place("b", f"--cpus 1 --memory 900Mi --near {PF}")
    server.place("c", f"--cpus 1 --memory 256Mi --near {PF}")
    cpus = a.mask
    server.configure('[cpu]\nreserved = "0-7"')
    server.host.hardware.resize_pool(1, 300)
    server.reconcile()
    reasons = {name: view["reason"] for name, view in server.status().items()}
    assert "now reserved" in reasons["a"] and "node 1 has" in reasons["c"] and not reasons["b"]
    assert a.mask == cpus
