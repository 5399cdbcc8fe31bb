"""Each kind of workload: how it is found, what keeps its grant, and when it has ended."""

import json
import shutil

import pytest

from numapin.integrations.kubernetes.nri import Amounts
from numapin.integrations.kubernetes.protobuf import Message
from numapin.lifecycle import pods
from numapin.model.errors import Refused
from numapin.model.idset import IdSet
from tests.sim.server import PF, Server

GUEST = "--cpus 2 --memory 64Mi --spec hw:cpu_policy=dedicated,hw:mem_page_size=2MB"


def test_a_process_is_placed_once_with_its_memory_and_freed_when_it_ends(server):
    process = server.host.spawn()
    request = f"place p --pid {process.pid} --cpus 2 --near {PF}"
    assert server.numapin(request)["stayed_behind_bytes"]["anonymous"] == 0 and process.node == 1
    assert server.numapin(request)["changed"] is False
    assert "another request" in server.numapin(f"place p --pid {process.pid} --cpus 1", 1)["error"]
    assert "overlaps" in server.numapin(f"place q --pid {process.pid} --cpus 1", 1)["error"]
    other = server.host.spawn().pid
    assert "is named p" in server.numapin(f"place p --pid {other} --cpus 1", 1)["error"]
    server.host.kill(process)
    assert server.status() == {}
    assert [server.numapin("release p")["changed"] for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("--pid 1", "init or a kernel thread"),
        ("--pid 9999", "no process has pid"),
        ("--pid 100", "use --unit a.service"),
        ("--pid 101", "in a container"),
        ("--cgroup /", "cannot be placed"),
        ("--cgroup /absent", "no cgroup"),
        ("--unit absent", "no unit"),
        ("--unit stopped", "is not running"),
        ("--container absent", "no container"),
        ("--domain absent", "no domain"),
    ],
)
def test_what_must_not_be_placed_is_refused_and_nothing_changes(server, target, words):
    server.service("a")
    server.plain_container("c")
    server.host.systemd.load("stopped.service")
    before = server.state()
    outcome = server.command(f"place w {target} --cpus 1")
    assert outcome.status == 2 and words in outcome.err and not server.changes_since(before)


def test_an_empty_cgroup_keeps_its_claim_and_a_later_one_of_its_path_is_left_alone(server):
    server.host.kill(server.host.spawn("/plain"))
    server.numapin("place p --cgroup /plain --cpus 2")
    server.reconcile()
    assert list(server.claims()) == ["p"]
    server.host.cgroups.remove("/plain")
    server.host.cgroups.make("/plain")
    server.host.cgroups.write("/plain", "cpuset.cpus", "5")
    server.reconcile()
    assert not server.claims() and str(server.host.cgroups.get("/plain").cpus) == "5"


def test_an_old_kernel_cannot_fence_an_adopted_unit_and_says_so():
    with Server(linux="6.1") as server:
        server.service("a")
        assert "no remote partitions" in server.numapin("place a --unit a --cpus 2")["warnings"][0]


def test_a_declared_units_file_keeps_its_grant_even_with_a_mistake_in_it(server):
    server.declare("u", "cpus = 2")
    cpus = server.start("u").mask
    assert server.numapin("release u")["reserved_by"].endswith("u.toml")
    assert "is named u" in server.numapin("place u --cpus 1", status=1)["error"]
    assert "another request" in server.numapin("place u --unit u --cpus 1", status=1)["error"]
    server.declare("u", "cpu = 2")
    assert "cpu: unknown key" in server.start("u")
    assert not server.place("w", "--cpus 2").mask & cpus
    server.undeclare("u")
    server.reconcile()
    assert list(server.claims()) == ["w"]


def test_a_changed_or_removed_file_takes_effect_at_the_next_start(server):
    server.declare("u", "cpus = 1")
    first = server.start("u").mask
    server.declare("u", "cpus = 3")
    assert len(grown := server.start("u").mask) == 3 and first <= grown
    server.declare("u", 'name = "renamed"\ncpus = 2')
    assert len(server.start("u").mask) == 2 and list(server.claims()) == ["renamed"]
    server.undeclare("u")
    assert len(server.start("u").mask) == 16 and not server.claims()


def test_an_early_flexible_unit_leaves_what_a_later_one_needs(server):
    server.configure('[topology]\nstrategy = "spread"')  # which would choose the emptier node 1
    server.declare("early", "cpus = 4")
    server.declare("late", f'cpus = 6\nnear = ["{PF}"]')
    assert (server.start("early").mask.first < 8, server.start("late").mask.first) == (True, 8)


def test_a_container_keeps_its_grant_between_runs_until_its_bundle_goes(server):
    request, before = {"name": "c", "cpus": 2, "vfs": f"{PF}=1", "netns": "true"}, server.state()
    process = server.container("c", **request)
    cpus, vf = process.mask, server.host.network.named(f"{PF}v0")
    assert vf.interface.namespace is process
    server.host.kill(process)
    assert server.status()["c"]["state"] == "idle"
    assert server.container("c", **request).mask == cpus
    server.host.kill(vf.interface.namespace)
    shutil.rmtree(server.bundle("c"))
    server.reconcile("c")
    assert not server.claims() and not server.changes_since(before)
    assert "needs 64 CPUs" in server.container("big", cpus=64)


def test_a_container_of_an_engine_without_hooks_takes_up_what_was_set_aside(server):
    held = server.numapin("place p --cpus 2")
    assert held["state"] == "idle" and server.numapin("place p --cpus 2")["changed"] is False
    assert "another request" in server.numapin("place p --cpus 3", status=1)["error"]
    process, late = server.plain_container("plain"), server.plain_container("late")
    assert server.numapin("place p --container plain")["cpus"] == held["cpus"] == str(process.mask)
    assert server.numapin("place q --container late --cpus 1")["cpus"] == str(late.mask)


def test_a_pods_quota_is_lifted_until_its_last_exclusive_container_ends(server):
    pod = server.pod("p", 4)
    first, second = (server.pod_container(pod, name, 2)[0] for name in "ab")
    limits = server.host.cgroups.get(pod.cgroup).limits
    for process, quota in ((first, "max 100000"), (second, "400000 100000")):
        server.host.kill(process)
        server.reconcile()
        assert limits["cpu.max"] == quota
    assert [claim.state for claim in server.claims().values()] == ["idle", "idle"]


def test_a_pods_init_container_makes_way(server):
    pod = server.pod("p", 7, near=PF)
    server.host.kill(server.pod_container(pod, "init", 7)[0])
    process, _ = server.pod_container(pod, "main", 7)
    assert len(process.mask) == 7 and list(server.claims()) == ["default_p_main"]


@pytest.mark.parametrize("rest", [(3,), (2, 0.5, 0.5), (0.5, 2, 0.5)])
def test_pod_scope_holds_room_until_the_last_container_has_started(server, rest):
    pod = server.pod("p", 5, scope="pod", near=PF)
    server.pod_container(pod, "first", 2)
    assert "default_p_" in server.command(f"plan --cpus 4 --near {PF}").out
    for n, cpus in enumerate(rest):
        server.pod_container(pod, f"c{n}", cpus)
    assert "default_p_" not in server.claims()
    assert sum(len(one.placement.held) for one in server.claims().values()) == 2 + max(rest)


def test_a_pod_keeps_its_room_past_a_refusal_and_gives_it_to_a_container_unseen(server):
    pod = server.pod("p", 7, scope="pod", near=PF)
    server.pod_container(pod, "first", 2)
    with pytest.raises(Refused):
        server.pod_container(pod, "second", 9)
    assert len(server.cpus("default_p_")) == 5
    process, container = server.pod_container(pod, "second", 5, plugin_is_away=True)
    with server.session() as session:
        request = pods.wanted(container, server.host.tree, session.machine, session.config)
        pods.catch_up(session, container, request)
    assert len(process.mask) == 5 and "default_p_" not in server.claims()


def test_containers_that_each_come_with_the_pods_whole_amount_take_it_once(server):
    pod = server.pod("p", 4)
    masks = [server.pod_container(pod, name, 4)[0].mask for name in "abc"]
    assert list(server.claims()) == ["default_p_a"] and not masks[0] & masks[1]


def test_a_container_is_told_of_keys_that_do_not_keep_it_beside_others(server):
    server.container("a", name="a", cpus=7, scope="pod", affinity="g")
    server.container("b", name="b", cpus=7, affinity="g")
    (scope,), (affinity,) = (server.claims()[name].warnings for name in "ab")
    assert "scope" in scope and "near=a" in affinity


def test_a_pods_resize_in_place_keeps_its_cpus_and_tells_the_runtime(server):
    process, container = server.pod_container(server.pod("p", 2), "c", 2)
    first = process.mask

    def resize(millicpus, memory=0):
        answer = pods.resize(
            server.session, server.site, container, Amounts(millicpus, memory, {}, False)
        )
        return Message(answer).message(1).message(2).message(1).message(2)

    cpu = resize(4000)
    assert first <= process.mask == IdSet.parse(cpu.text(6)) and len(process.mask) == 4
    assert cpu.message(2).integer(1) == -1
    for too_much_or_little in ((99_000, 0), (4000, 1 << 20)):
        with pytest.raises(Refused):
            resize(*too_much_or_little)
    assert len(process.mask) == 4
    assert not resize(500).message(2).integer(1) and len(process.mask) > 8
    assert "belongs to a pod" in server.numapin("update default_p_c --cpus 2", status=1)["error"]


def test_a_pods_container_that_started_unseen_is_caught_up_with(server):
    process, container = server.pod_container(server.pod("p", 2), "c", 2, plugin_is_away=True)
    assert not pods.is_placed(server.site, container)
    with server.session() as session:
        request = pods.wanted(container, server.host.tree, session.machine, session.config)
        pods.catch_up(session, container, request)
    assert pods.is_placed(server.site, container) and len(process.mask) == 2


def test_a_vms_pages_are_there_for_as_long_as_its_grant(server):
    server.configure('[memory]\ngrow-hugepages = { 2Mi = "128Mi" }')
    pools = server.host.hardware.pools
    server.numapin(f"place vm {GUEST}")
    assert sum(pools.values()) == 32
    qemu = server.start_domain("vm")
    qemu.hugepages = {node: count for node, count in pools.items() if count}
    server.reconcile()
    assert qemu.mask == server.cpus("vm") and sum(pools.values()) == 32
    server.host.kill(qemu)
    server.reconcile()
    assert server.claims()["vm"].state == "idle" and sum(pools.values()) == 32
    server.numapin("release vm")
    assert sum(pools.values()) == 0


def test_pages_that_the_kernel_cannot_give_leave_no_grant(server, monkeypatch):
    monkeypatch.setattr("tests.sim.hardware.MOST_HUGEPAGES", 10)
    server.configure('[memory]\ngrow-hugepages = { 2Mi = "128Mi" }')
    assert "could give only 10" in server.numapin(f"place vm {GUEST}", status=3)["error"]
    assert not server.claims() and sum(server.host.hardware.pools.values()) == 0


def test_a_host_assigns_inside_its_allocation_or_refuses_once_it_has_changed(server):
    (export := server.folder / "export.json").write_text(server.command("export").out)
    request = f"--cpus 2 --vf {PF}=1 --anti-affinity upfs"
    (answer := server.folder / "answer.json").write_text(
        server.command(f"schedule --json {export} --name a {request}").out
    )
    place = f"--pid {server.host.spawn().pid} {request} --allocation {answer}"
    promised = json.loads(answer.read_text())["chosen"]["placement"]
    assert server.numapin(f"place a {place}")["cpus"] == promised["cpus"]
    assert server.numapin(f"place a {place}")["changed"] is False
    assert "has changed since" in server.numapin(f"place b {place}", status=1)["error"]
