"""The strongest fence that the kernel grants is used, and status says which holds."""

import pytest

from numapin.enforce.fence import Fence
from numapin.model.idset import IdSet
from numapin.verify.check import Subject
from numapin.verify.cpus import partition
from tests.sim import invariants
from tests.sim.server import Server


def fence(server, name="a"):
    invariants.assert_in_force(server, server.claims()[name])
    view = server.status()[name]
    return view["fence"], view["partition"], view["state"]


def test_on_linux_6_8_the_ancestors_are_given_lists():
    with Server(linux="6.8") as server:
        server.service("a"), server.service("b"), server.service("other")
        server.numapin("place a --unit a --cpus 2")
        server.numapin("place b --unit b --cpus 2")
        server.place("c", "--cpus 2")
        assert {fence(server, name) for name in "abc"} == {("partition", "root", "active")}
        server.numapin("release a")
        assert fence(server, "b") == ("partition", "root", "active")


def test_without_isolated_partitions_a_root_one_is_made():
    with Server('[cpu]\npartition = "isolated"', linux="5.10") as server:
        server.place("a", "--cpus 2")
        assert fence(server) == ("partition", "root", "active")
        assert "no isolated partitions" in server.status()["a"]["warnings"][0]


@pytest.mark.parametrize("linux", ["5.10", "6.1"])
def test_a_kubelets_list_of_every_cpu_makes_way_and_is_put_back(linux):
    with Server(linux=linux) as server:
        pod, cgroups = server.host.spawn("/kubepods.slice"), server.host.cgroups
        cgroups.root.enabled.add("cpuset")
        pod.cgroup.cpus = everything = server.host.hardware.cpus
        server.place("a", "--cpus 2")
        assert fence(server) == ("partition", "root", "active")
        server.numapin("release a")
        assert pod.cgroup.cpus == pod.mask == everything


def test_with_no_partition_to_be_had_the_other_cgroups_are_narrowed():
    with Server(linux="6.1") as server:
        server.service("a"), server.service("b")
        pinned = server.host.spawn()
        pinned.own_mask = IdSet.parse("0-11")
        before = server.state()
        for name in "ab":
            server.numapin(f"place {name} --unit {name} --cpus 2")
        server.place("shared", "--cpus 500m")
        server.place("c", "--cpus 2")
        assert fence(server) == fence(server, "b") == ("narrowing", "none", "active")
        assert fence(server, "c") == ("partition", "root", "active")

        server.service("later")
        assert "later.service can run on its CPUs" in server.status()["a"]["reason"]
        server.reconcile("a")
        assert fence(server) == ("narrowing", "none", "active")
        server.numapin("release --all")
        assert not server.changes_since(before)


def test_a_service_that_starts_while_the_others_are_narrowed_does_not_fail_the_claim(monkeypatch):
    with Server(linux="6.1") as server:
        server.service("a")
        started, apply = [], Fence.apply

        def overtaken(*arguments):
            claim = apply(*arguments)
            if not started:
                started.append(server.service("later"))
            return claim

        monkeypatch.setattr(Fence, "apply", overtaken)
        server.numapin("place a --unit a --cpus 2")
        assert not started[0].mask & server.cpus("a")


def test_with_no_daemon_status_shows_a_partition_that_a_sibling_broke(server, monkeypatch):
    monkeypatch.setattr("numapin.verify.doctor._probes", list)
    server.host.tree.put("run/dbus/system_bus_socket", "")

    def diagnosis():
        (check,) = (c for c in server.numapin("doctor")["checks"] if c["name"] == "fence")
        return check["state"], check["summary"]

    server.service("a"), server.service("rival")
    cpus = server.numapin("place a --unit a --cpus 2")["cpus"]
    assert diagnosis() == ("ok", "a: partition (root)")
    server.host.systemd.set("rival.service", {"cpuset.cpus": cpus})
    view = server.status()["a"]
    assert view["state"] == "degraded" and "root invalid" in view["reason"]
    assert diagnosis()[0] == "limited"
    subject = Subject("a", server.claims()["a"].cgroup, IdSet.parse(cpus), IdSet(), True, "root")
    assert "pin system.slice/rival.service to" in partition(subject, server.host.tree).remedy


def test_with_no_daemon_status_shows_that_a_restart_ended_a_partition(server):
    server.service("a")
    server.numapin("place a --unit a --cpus 2")
    server.stop("a")
    server.service("a")
    assert "its partition is member" in server.status()["a"]["reason"]


def test_a_narrowed_fence_is_not_ok_while_the_root_cgroup_has_processes(monkeypatch):
    monkeypatch.setattr("numapin.verify.doctor._probes", list)
    with Server(linux="6.1") as server:
        server.host.tree.put("run/dbus/system_bus_socket", "")
        server.service("a")
        server.numapin("place a --unit a --cpus 2")
        claim = server.claims()["a"]
        subject = Subject("a", claim.cgroup, claim.placement.cpus, IdSet(), True, narrows=True)

        def verdicts():
            (check,) = (c for c in server.numapin("doctor")["checks"] if c["name"] == "fence")
            return check["state"], partition(subject, server.host.tree).verdict

        assert verdicts() == ("ok", "ok")
        server.host.spawn("/")
        assert verdicts() == ("limited", "not measured")
        server.service("later")
        assert verdicts() == ("limited", "failed")


def test_a_mask_that_its_owner_narrowed_during_a_claim_is_not_widened():
    with Server(linux="6.1") as server:
        pinned = server.host.spawn()
        pinned.own_mask = IdSet.parse("0-11")
        server.place("a", "--cpus 2")
        pinned.own_mask = IdSet.parse("0")
        server.numapin("release a")
        assert pinned.mask == IdSet.parse("0")
