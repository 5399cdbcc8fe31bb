"""Verifies what numapin did not place. That needs no ledger, and changes nothing."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from numapin.host import cgroups, device_use, irqs, pins, procfs
from numapin.host.seam import Host
from numapin.host.tree import LIVE
from numapin.host.units import unit_of
from numapin.integrations.oci import engines
from numapin.lifecycle.preview import plan
from numapin.lifecycle.view import View
from numapin.model.errors import BadInput, NumapinError, quoted
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Placement
from numapin.model.quantity import MI, counted
from numapin.model.request import Request
from numapin.verify import cpus, intruders, memory, resident, tiers, traffic
from numapin.verify.check import SETTING, Check, Result, Subject, Verification, some, unmeasured
from numapin.verify.examine import Examination, verification
from numapin.verify.probes import Probes
from numapin.verify.window import Progress, Window
from numapin.workloads import cgroup, container, process, unit

HEADROOM = 1.25  # of a suggested request, over what was seen


class Target(NamedTuple):
    name: str
    cgroup: str
    option: Sequence[str]  # by which numapin place would take it
    only: tuple[int, ...] = ()


def _of_cgroup(host: Host, path: str) -> Target:
    named = unit_of(host, path)
    option = ("--unit", named) if named else ("--cgroup", path)
    return Target(path.rpartition("/")[2], path, option)


def of_cgroup(host: Host, path: str) -> Target:
    return _of_cgroup(host, cgroup.of_path(host, path).cgroup or "")


def of_unit(host: Host, name: str) -> Target:
    if not (path := unit.cgroup_of(host, name)):
        raise BadInput(f"{name} is not running", "systemctl list-units shows those that are")
    return Target(name, path, ("--unit", name))


def of_container(host: Host, name: str) -> Target:
    path = container.of_pid(host, engines.pid_of(host, name)).cgroup
    return Target(name, path or "", ("--container", name))


def of_pid(host: Host, pid: int) -> Target:
    """The process with its descendants. A thread's id stands for its process."""
    leader = re.search(r"Tgid:\s*(\d+)", host.tree.read(f"proc/{pid}/status") or "")
    pid = int(leader[1]) if leader else pid
    path, stat = process.cgroup_of(host, pid), procfs.stat(pid, host.tree)
    family = process.family(host, pid)
    option: Sequence[str] = ("--pid", str(pid))
    try:
        process.of_pid(host, pid)
    except BadInput:  # it could be placed only with all of its service or container
        is_contained = re.search(cgroups.CONTAINED, path)
        whole = container.of_pid(host, pid).cgroup if is_contained else path
        option = _of_cgroup(host, whole or path).option
    is_alone = path != "/" and set(cgroups.pids(path, host.tree)) == set(family)
    name = f"{stat.name if stat else 'process'} (pid {pid})"
    return Target(name, path, option, () if is_alone else family)


def placed_as(view: View, target: Target) -> str | None:
    """The name of its grant, if it is all of a placed workload."""
    if target.only:
        return None
    ids = (0, cgroups.id_of(target.cgroup, view.host.tree))
    there = (one for one in view.recorded_claims if one.in_force and one.cgroup == target.cgroup)
    return next((one.name for one in there if one.cgroup_id in ids), None)


def _pinned_cpus(masks: Sequence[IdSet], machine: Machine) -> IdSet:
    """A mask pins if it leaves out a node, or some of the CPUs that any process gets."""
    everyones, nodes = pins.unpinned_mask(LIVE, machine), machine.nodes_of(machine.cpus)
    return IdSet.union(m for m in set(masks) if not everyones <= m or machine.nodes_of(m) != nodes)


def _subject(target: Target, machine: Machine) -> Subject:
    """Its CPUs are empty if it is not pinned."""
    mems = cgroups.effective(target.cgroup, "mems", LIVE)
    subject = Subject(target.name, target.cgroup, EMPTY, mems, True, only=target.only)
    if not (pids := subject.pids(LIVE)):
        raise BadInput(f"no process runs in {quoted(target.name)}", "start it first")
    masks = list(cpus.thread_masks(subject, LIVE).values())
    driven = device_use.driven_by(LIVE, machine.devices, pids)
    return subject._replace(
        cpus=_pinned_cpus(masks, machine),
        devices=tuple(device.pci_address for device in driven),
        by_hand=True,
        is_placed=False,
        tiers=tiers.granted_to(target.cgroup, machine),
    )


def _note(name: str, text: str, details: Sequence[str] = (), **evidence: object) -> Check:
    return Check.judged(name, SETTING, False, text, "", details, **evidence)


def _pinned(found: Examination) -> Result:
    subject, machine = found.subject, found.machine
    free = [thread for thread, mask in found.masks.items() if not mask <= subject.cpus]
    where = f"{subject.cpus.named('CPU')}, of {machine.nodes_of(subject.cpus).named('node')}"
    text = f"{counted(len(found.masks) - len(free), 'thread')} pinned to {where}"
    text += f"; not pinned: thread {some(list(map(str, free)))}" * bool(free)
    checks = [*found.memory(), *found.network()]
    if (escaped := found.with_escaped(_note("threads", ""))).obstacle:
        checks.append(escaped)
    notes = [_note("threads", text), found.quota(), *found.quiet(irqs.read_irqs(LIVE))]
    return found.with_noise(found.result(checks, notes))


def _time_by_node(found: Examination) -> Counter[int]:
    """In nanoseconds."""
    machine, time = found.machine, Counter[int]()
    last = intruders.still_running(machine.cpus, found.masks, found.time)
    for row in (one for one in (*found.sample.of("task"), *last) if one.owner == found.owner):
        time.update(dict.fromkeys(machine.nodes_of(IdSet.of([row.cpu])), row.sum))
    return time


def _whereabouts(found: Examination, flows: Sequence[traffic.Flow]) -> Iterator[Check]:
    stats = (procfs.stat(thread, LIVE) for thread in found.masks)
    last = (found.machine.nodes_of(IdSet.of([stat.last_cpu])) for stat in stats if stat)
    threads = Counter(node for nodes in last for node in nodes)
    used = {n: time / 1e9 / found.sample.seconds for n, time in _time_by_node(found).items()}
    yield _note(
        "threads",
        ", ".join(f"{n} last ran on node {node}" for node, n in sorted(threads.items())),
        [f"{share:.2f} CPUs were used on node {node}" for node, share in sorted(used.items())],
        threads_by_node={str(node): count for node, count in threads.items()},
        cpus_used_by_node={str(node): round(share, 3) for node, share in used.items()},
    )
    data = found.resident.of("huge", *memory.DATA)
    sizes = {str(node): size for node, size in resident.bytes_by_node(data).items()}
    note = _note("memory", memory.by_node_text(data), bytes_by_node=sizes)
    yield note.unless_failed(*found.resident.obstacle) if found.resident.obstacle else note
    nics = dict.fromkeys(f"{flow['device']} of node {flow['device_node']}" for flow in flows)
    text = f"through {some(list(nics))}" if nics else "none passed a physical NIC"
    yield found.limited(_note("traffic", text, list(map(traffic.described, flows)), flows=flows))


def _request(found: Examination, flows: Sequence[traffic.Flow]) -> Request:
    machine, used = found.machine, _time_by_node(found).total() / 1e9
    busy = used / found.sample.seconds if used else 0
    whole = min(math.ceil(HEADROOM * busy) or 1, len(found.masks))
    size = resident.bytes_by_node(found.resident.of("anonymous")).total()
    packets = Counter[str]()
    for flow in (one for one in flows if one["device_node"] is not None):
        packets[flow["device"]] += flow["packets"]
    busiest = [one for one, n in packets.most_common(1) if n >= traffic.LEAST_PACKETS]
    near = (machine.by_address[address].name for address in found.subject.devices or busiest)
    name = re.sub(r"[^a-z0-9]+", "-", re.split(r"[. ]", found.subject.name)[0].lower())
    return Request(
        name[:40].strip("-") or "workload",
        millicpus=1000 * whole,
        memory_bytes=math.ceil(HEADROOM * size / MI) * MI,
        near=tuple(near),
    )


def _unpinned(found: Examination, target: Target, view: View) -> Result:
    flows, _ = traffic.flows_of(found.subject, found.machine, found.packets)
    request = _request(found, flows)
    words = ["numapin", "place", request.name, *target.option]
    words += ["--cpus", str(request.millicpus // 1000)]
    words += ["--memory", f"{request.memory_bytes // MI}Mi"] * bool(request.memory_bytes)
    words += [word for device in request.near for word in ("--near", device)]
    remedy = "place it with the request below"
    with suppress(NumapinError):
        if not isinstance(plan(view, [request.classified()]).outcomes[0].answer, Placement):
            remedy = "make room for the request below: numapin plan says why it does not fit now"
    check = unmeasured("pinned", "it is not pinned, so no node is its own", remedy)
    result = found.result([check], list(_whereabouts(found, flows)))
    return result._replace(suggestion=shlex.join(words)) if result.pids else result


def verify(
    view: View, target: Target, seconds: float, probes: Probes, progress: Progress
) -> Verification:
    machine = view.machine
    subject = _subject(target, machine)
    is_pinned = bool(subject.cpus)
    window = Window(machine, [subject if is_pinned else subject._replace(cpus=machine.cpus)])
    if seconds:
        window.watch(seconds, probes, progress)
        if target.only:  # with the children that it has by now
            family = dict.fromkeys((*process.family(view.host, target.only[0]), *target.only))
            window.subjects = [window.subjects[0]._replace(only=tuple(family))]
        if is_pinned:  # it is judged by the pins that it has now
            masks = list(cpus.thread_masks(window.subjects[0], LIVE).values())
            pinned = _pinned_cpus(masks, machine) or subject.cpus
            window.subjects = [window.subjects[0]._replace(cpus=pinned)]
    found = Examination(window.subjects[0], window, view.config.thresholds)
    result = _pinned(found) if is_pinned else _unpinned(found, target, view)
    return verification([result], window, probes)
