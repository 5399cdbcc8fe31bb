"""The kubelet's recorded answers."""

import json
from collections import Counter

from numapin.model.config import Config
from numapin.model.idset import IdSet
from numapin.model.machine import Core, Machine, Node
from numapin.model.placement import Holding, Placement
from numapin.model.request import (
    ACROSS_CORES,
    ACROSS_NODES,
    BY_L3,
    BY_SOCKET,
    FULL_CORES,
    STRICT_RESERVATION,
    Request,
)
from numapin.plan.cpus import pick_cpus
from numapin.plan.planner import Planner


def cases(shared, name):
    return [
        json.loads(line)
        for line in (shared / f"kubelet/{name}_cases.jsonl").read_text().splitlines()
    ]


def answered(cli, shared, command, name, rule):
    answers = cli(
        command, shared / f"kubelet/{name}_cases.jsonl", f"--rule {rule}"
    ).out.splitlines()
    return zip(cases(shared, name), map(json.loads, answers), strict=True)


def test_every_merge(cli, shared):
    for case, answer in answered(cli, shared, "merge", "merge", "kubelet"):
        assert (answer["hint"], answer["admit"]) == (case["hint"], case["admit"]), case["id"]


def test_the_default_rule_gives_the_slides_nine_rows(cli, shared):
    rows = [
        (*a["hint"], a["admit"])
        for c, a in answered(cli, shared, "merge", "merge", "nested")
        if c["kind"].startswith("slide")
    ]
    assert rows == [
        *[(1, True, True)] * 3,
        *[(1, False, True), (1, False, False), (3, False, False)],
        *[(1, True, True), (1, True, True), (3, False, False)],
    ]


def test_every_admission(cli, shared):
    for case, answer in answered(cli, shared, "fit", "admit", "kubelet"):
        amounts = [
            a for a in (case["cpu"], *case["memory"].values(), *case["devices"].values()) if a
        ]
        adds_up = all(sum(a["free"]) >= a["request"] for a in amounts)
        mask, preferred = case["hint"]
        assert (answer["admit"], answer["preferred"], answer["optimal"]) == (
            case["admit"] and adds_up,
            preferred,
            True,
        )
        if preferred:
            assert IdSet.of(answer["nodes"]) == (IdSet(mask) if mask else IdSet.of(case["nodes"]))
        if answer["admit"]:
            at = [case["nodes"].index(node) for node in answer["nodes"]]
            assert all(sum(a["free"][i] for i in at) >= a["request"] for a in amounts)


def machine_of(case):
    threads = {}
    for cpu, *place in case["topology"]:
        threads.setdefault(tuple(place), []).append(cpu)
    cores = tuple(
        Core(IdSet.of(cpus), node, socket, l3) for (_, socket, node, l3), cpus in threads.items()
    )
    nodes = tuple(
        Node(node, "ram", IdSet.union(c.cpus for c in cores if c.node == node), 1 << 36, {})
        for node in sorted({core.node for core in cores})
    )
    return Machine(nodes, cores, None)


def scores(machine, cpus, options):
    """What the options ask for. Less is better."""
    used = [core for core in machine.cores if core.cpus & cpus]
    per_node = Counter(core.node for core in used for _ in core.cpus & cpus).values()
    found = {}
    if FULL_CORES in options:
        found["split cores"] = sum(not core.cpus <= cpus for core in used)
    if ACROSS_NODES in options:
        step = max(len(core.cpus) for core in used) if FULL_CORES in options else 1
        found["imbalance"] = max(max(per_node) - min(per_node), step)
    if ACROSS_CORES in options:
        found["siblings"] = len(cpus) - len(used)
    if BY_L3 in options:
        found["caches"] = len({core.l3 for core in used})
    if BY_SOCKET in options and ACROSS_NODES not in options:
        found["sockets"] = len({core.socket for core in used})
    if not {ACROSS_NODES, ACROSS_CORES, BY_L3, BY_SOCKET} & set(options):
        found["nodes, then cores"] = len(per_node), len(used)
    return found


def test_every_cpu_pick_is_no_worse_on_what_its_options_ask_for(shared):
    worse = []
    for case in (case for case in cases(shared, "cpu") if case["cpus"]):
        machine, options, theirs = machine_of(case), case["options"], IdSet.parse(case["cpus"])
        free = machine.cpus - IdSet.parse(case["taken"]) - IdSet.parse(case["reserved"])
        # The same nodes to choose from: those it was handed, and any that it spilled to.
        nodes = IdSet(case["affinity"] or machine.nodes_of(free).mask) | machine.nodes_of(theirs)
        ours = pick_cpus(machine.cores, free & machine.cpus_of(nodes), case["request"], options)
        bar = scores(machine, theirs, options)
        if ours is None:
            assert bar.get("split cores"), case["id"]  # it broke its own option to answer
            continue
        assert len(ours) == case["request"] and ours <= free
        mine = scores(machine, ours, options)
        assert not mine.get("split cores")
        if not bar.get("split cores") and any(mine[key] > bar[key] for key in bar):
            worse.append((case["id"], mine, bar))
    assert worse == []


def test_the_planner_refuses_where_the_kubelet_must(shared):
    for case in cases(shared, "cpu"):
        machine, reserved = machine_of(case), IdSet.parse(case["reserved"])
        options = dict.fromkeys(case["options"], True)
        planner = Planner(
            machine, Config(reserved_cpus=reserved, options=options, policy="best-effort")
        )
        request = Request("w", case["request"] * 1000)
        taken = IdSet.parse(case["taken"])
        outcome = planner.place(request, [Holding("taken", taken)])
        if isinstance(outcome, Placement):
            assert len(outcome.cpus) == case["request"]
            assert not outcome.cpus & (reserved | IdSet.parse(case["taken"]))
            assert not scores(machine, outcome.cpus, options).get("split cores")
            assert case["cpus"] or len({len(core.cpus) for core in machine.cores}) > 1, case["id"]
            shared = planner.shared_cpus(taken | outcome.cpus)
            if case["cpus"]:
                assert shared | outcome.cpus == IdSet.parse(case["shared_after"]) | IdSet.parse(
                    case["cpus"]
                )
                assert (reserved <= shared) == (STRICT_RESERVATION not in options)
        else:
            assert (
                case["error"] or scores(machine, IdSet.parse(case["cpus"]), options)["split cores"]
            ), case["id"]
        if case["reserved_count"]:
            rules = Config().reservation._replace(millicpus=case["reserved_count"] * 1000)
            assert len(Planner(machine, Config(reservation=rules)).inventory.reserved) == len(
                reserved
            )
