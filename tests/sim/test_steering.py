"""Interrupts, queues and kernel threads leave exclusive CPUs, stay on their nodes, and return."""

from itertools import permutations

import pytest

from numapin.enforce import kernel_threads
from numapin.ledger.saved import Saved
from numapin.model.idset import IdSet
from tests.sim.server import FAR_PF, PF, Server

NODE_0, EVERYTHING = IdSet.parse("0-7"), IdSet.parse("0-15")


def give_queues(server, name, masks, first=200):
    """Returns their interrupts. Each is a mask, and the CPU in it that the queue fires on."""
    interrupts, numbers = server.host.interrupts, range(first, first + len(masks))
    for number, (mask, cpu) in zip(numbers, masks, strict=True):
        interrupts.masks[number], interrupts.fires_on[number] = IdSet.parse(mask), cpu
    server.host.network.named(name).more_files["msi_irqs"] = dict.fromkeys(map(str, numbers), "")
    return numbers


@pytest.mark.parametrize(
    "masks", [[("2", 2), ("3", 3), ("4", 4)], [("0-15", 2), ("0-15", 3), ("0-15", 4)]]
)
def test_a_neighbours_queues_stay_on_their_node_and_apart(server, masks):
    numbers, interrupts = give_queues(server, FAR_PF, masks), server.host.interrupts
    before = server.state()
    server.place("a", f"--cpus 2 --near {FAR_PF}")
    during = [interrupts.effective(number) for number in numbers]
    assert str(server.cpus("a")) == "2-3" and len(set(during)) == 3
    assert IdSet.of(during) <= NODE_0 - server.cpus("a")
    server.reconcile()
    assert [interrupts.effective(number) for number in numbers] == during
    server.place("b", f"--cpus 2 --near {FAR_PF}")
    server.numapin("release a")
    assert [interrupts.effective(number) for number in numbers[:2]] == [2, 3]
    server.numapin("release b")
    assert not server.changes_since(before).keys() & {f"irq {number}" for number in numbers}


@pytest.mark.parametrize("is_back", [False, True])
def test_a_queue_returns_although_the_cpu_that_it_was_sent_to_went_offline(server, is_back):
    (number,), interrupts = give_queues(server, FAR_PF, [("0-7", 2)]), server.host.interrupts
    server.place("a", f"--cpus 2 --near {FAR_PF}")
    (cpu,) = interrupts.masks[number]
    interrupts.masks[number] = EVERYTHING - IdSet.of([cpu])  # the kernel's way out
    server.host.set_online(cpu, is_back)
    server.reconcile()
    assert interrupts.masks[number] <= NODE_0 - server.cpus("a")
    server.numapin("release a")
    assert interrupts.masks[number] == NODE_0


def test_a_queue_that_is_born_during_a_grant_gets_its_whole_node_afterwards(server):
    server.place("a", f"--cpus 2 --near {FAR_PF}")
    born_with = server.host.interrupts.default & NODE_0
    (number,) = give_queues(server, FAR_PF, [(str(born_with), 0)])
    server.numapin("release a")
    assert server.host.interrupts.masks[number] == NODE_0 != born_with


def test_a_queue_that_must_leave_its_node_is_named(server):
    (number,) = give_queues(server, PF, [("12", 12)])
    pid = server.host.spawn().pid
    warnings = server.numapin(f"place a --pid {pid} --cpus 8 --near {PF}")["warnings"]
    assert "left their node" in warnings[0] and str(number) in warnings[0]


def test_an_interrupt_without_a_free_vector_is_not_called_unmovable(server):
    (number,) = give_queues(server, FAR_PF, [("2", 2)])
    server.host.interrupts.out_of_vectors = EVERYTHING
    placed = server.numapin(f"place a --pid {server.host.spawn().pid} --cpus 2 --near {FAR_PF}")
    assert placed["unmovable_irqs"] == [30]
    assert "no vector is free" in placed["warnings"][0] and str(number) in placed["warnings"][0]
    server.host.interrupts.out_of_vectors = IdSet()
    server.reconcile()
    assert server.host.interrupts.effective(number) not in server.cpus("a")


def test_rps_and_xps_leave_exclusive_cpus_unless_they_are_the_workloads_own(server):
    network, lists = server.host.network, {"rx-0/rps_cpus": "8-9", "tx-0/xps_cpus": "8-10"}
    for name in (FAR_PF, PF, f"{PF}v0"):
        network.named(name).interface.queues = {f: IdSet.parse(cpus) for f, cpus in lists.items()}
    before = server.state()
    server.place("a", f"--cpus 2 --vf {PF}=1 --near {PF}")
    during = [
        list(map(str, network.named(n).interface.queues.values())) for n in (FAR_PF, PF, f"{PF}v0")
    ]
    assert during == [["10-15", "10"], ["10-15", "8-10"], ["8-9", "8-10"]]
    server.numapin("release a")
    assert server.state()["queues"] == before["queues"]


@pytest.mark.parametrize("linux", ["6.1", "6.12", "7.3"])
def test_kernel_threads_leave_exclusive_cpus_and_keep_their_nodes(linux):
    with Server(linux=linux) as server:

        def masks():
            return [str(thread.mask) for thread in server.host.kernel_threads.values()]

        before, first = masks(), server.place("a", f"--cpus 2 --near {PF}")
        server.place("b", f"--cpus 2 --near {FAR_PF}")
        assert masks() == ["0-1,4-7,10-15", "0-1,4-7", "10-15", "8", "8"]
        server.host.kill(first)  # which ends its partition behind numapin's back
        server.numapin("release b")
        assert masks() == before


@pytest.mark.parametrize("order", list(permutations("abc")), ids="".join)
def test_kernel_threads_get_their_masks_back_after_a_whole_node_was_granted(server, order):
    server.host.spawn().own_mask = IdSet.parse("6-7")
    before = server.state()
    server.place("earlier", f"--cpus 2 --near {PF}")
    server.numapin("release earlier")
    for name, request in zip("abc", (f"2 --near {PF}", f"6 --near {PF}", "2"), strict=True):
        server.place(name, f"--cpus {request}")
    for name in order:
        server.numapin(f"release {name}")
    assert not server.changes_since(before)


def test_a_kernel_thread_that_is_first_seen_during_a_claim_gets_its_whole_node(server):
    server.place("a", f"--cpus 2 --near {PF}")
    Saved(server.run_dir).put("kernel threads", {})  # as the first release left it
    server.numapin("release a")
    assert str(server.host.kernel_threads["kswapd1"].mask) == "8-15"


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_kernel_thread_keeps_a_cpu_that_goes_offline_while_we_look(server, monkeypatch, is_reset):
    thread, read = server.host.kernel_threads["kswapd1"], kernel_threads._by_mask
    server.place("a", f"--cpus 2 --near {PF}")
    if is_reset:  # as kcompactd is whenever a CPU comes online
        thread.own_mask = IdSet.parse("8-15")

    def overtaken(scene):
        server.host.set_online(15, False)
        return {cpus - IdSet.of([15]): threads for cpus, threads in read(scene).items()}

    with monkeypatch.context() as patch:
        patch.setattr(kernel_threads, "_by_mask", overtaken)
        server.reconcile()
    server.host.set_online(15, True)
    server.numapin("release a")
    assert str(thread.mask) == "8-15"


def test_a_kernel_threads_mask_that_someone_sets_during_a_claim_is_kept(server):
    thread = server.host.kernel_threads["kswapd1"]
    server.place("a", f"--cpus 2 --near {PF}")
    server.host.set_affinity(thread.pid, IdSet.parse("14-15"))
    server.numapin("release a")
    assert str(thread.mask) == "14-15"


def test_irqbalance_is_sent_no_more_than_it_reads(server):
    server.host.start_irqbalance(IdSet())
    server.host.irqbalance.irqs = [77]
    numbers = give_queues(server, f"{PF}v0", [("0-15", 9)] * 150, first=1000)
    placed = server.numapin(f"place a --pid {server.host.spawn().pid} --cpus 2 --vf {PF}=1")
    own, *banned = server.host.irqbalance.irqs
    assert own == 77 and banned == list(numbers[: len(banned)]) and len(banned) > 90
    assert f"may move IRQs {numbers[len(banned)]}-{numbers[-1]}" in placed["warnings"][0]


def test_a_kernel_thread_that_the_kernel_would_not_move_is_named(monkeypatch):
    with Server(linux="7.3") as server:
        monkeypatch.setattr(server.host, "set_affinity", lambda *_: None)
        placed = server.numapin(f"place a --pid {server.host.spawn().pid} --cpus 2 --near {PF}")
        assert "kernel threads could not be moved" in placed["warnings"][0]
