"""Partial evidence may fail a check, but never pass it."""

import random
import re
from pathlib import Path

import pytest

from numapin.host import procfs
from numapin.host.areas import read_areas, without_names
from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.model.config import Thresholds
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.model.placement import Cell
from numapin.probe import layout
from numapin.verify import (
    access,
    counters,
    file_use,
    guest,
    intruders,
    memory,
    probes,
    resident,
    traffic,
)
from numapin.verify.accessed import Touched
from numapin.verify.check import Check, Coverage, Subject
from numapin.verify.examine import Examination
from numapin.verify.probes import Row, Sample
from numapin.verify.resident import Home, Piece, Resident
from numapin.verify.totals import HostTotals
from numapin.verify.window import Window

SUBJECT = Subject("w", "/w", IdSet.parse("1"), IdSet.parse("0"), True)
LIMITS, MI, SECOND = Thresholds(), 1 << 20, 10**9
NEAR, FAR, NOWHERE = "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"
NODE_0, ALL_SEEN = Home(IdSet.parse("0"), True), Coverage(1, 1, "it")


@pytest.fixture
def hardware(machine):
    machine.times(2).nic("eth0", 1, 0).nic("eth1", 2, 1).nic("eth2", 3, -1)
    return read_machine(Folder(str(machine.root)))


def row(kind, events, owner=1, cpu=1, detail=0, id=0, sum=0, name=""):
    return Row(kind, owner, cpu, detail, id, events, sum, name)


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize(
    ("seen", "slack", "passes"), [(95, 0, True), (85, 0, False), (85, 20, True)]
)
def test_a_verdict_follows_from_the_share_that_was_seen(faulty, seen, slack, passes):
    check = Check("c", ALL_SEEN, faulty, "fine").also_covering(Coverage(seen, 100, "it", slack))
    assert check.verdict == ("failed" if faulty else "ok" if passes else "not measured")
    assert check.summary == ("it saw 85% of it" if check.verdict == "not measured" else "fine")


@pytest.mark.parametrize(
    ("node", "pages", "growth", "trouble", "verdict"),
    [
        (0, 1000, 0, {}, "ok"),
        (0, 3, 0, {}, "not measured"),
        (1, 3, 0, {}, "not measured"),
        (0, 1000, 100 * MI, {}, "not measured"),
        (0, 1000, 0, {"dropped": 7}, "not measured"),
        (0, 1000, 0, {"missing": {"on_page_alloc": "no such hook"}}, "not measured"),
        (0, 1000, 0, {"missing": {"on_new_cgroup": "no such hook"}}, "not measured"),
        (0, 1000, 0, {"missing": {"on_receive": "no such hook"}}, "ok"),
        (1, 1000, 0, {"dropped": 7}, "failed"),
    ],
)
def test_few_samples_dropped_events_and_missing_hooks(
    hardware, node, pages, growth, trouble, verdict
):
    window = Window(hardware, [SUBJECT])
    window.sample = Sample(1, [row("pages", pages, detail=node)], **trouble)
    check = memory.allocations(SUBJECT, hardware, window.sample.rows, growth, LIMITS)
    assert Examination(SUBJECT, window, LIMITS).limited(check).verdict == verdict


def packets(hardware, rows, counted=0, protocols=(), **trouble):
    counts = {(nic, way): 0 for nic in (NEAR, FAR, NOWHERE) for way in ("sent", "received")}
    totals = HostTotals(1, {}, {}, counts | {(NEAR, "received"): counted}, 0)
    found = traffic.Evidence(Sample(1, rows, **trouble), 1, totals, protocols)
    return traffic.traffic(SUBJECT, hardware, found, LIMITS)


SENT = row("sent", 500, id=8, name=NEAR)
ARRIVED = row("received", 500, owner=0, id=8, name=NEAR)


@pytest.mark.parametrize(
    ("rows", "more", "verdict"),
    [
        ([SENT], {}, "ok"),
        ([SENT._replace(name=NOWHERE)], {}, "not measured"),
        ([SENT, row("sent", 500, id=9, name="1-1:1.0")], {}, "not measured"),  # a USB NIC
        ([SENT, row("socket_read", 500)], {}, "not measured"),  # of no known device
        ([SENT, row("socket_read", 500, id=traffic.NO_DEVICE)], {}, "ok"),
        ([SENT, ARRIVED], {"counted": 500}, "ok"),
        ([SENT, ARRIVED], {"counted": 5000}, "not measured"),
        ([SENT], {"protocols": ["XDP"]}, "not measured"),
        ([SENT], {"missed": {"on_transmit": 200}}, "not measured"),
        ([SENT, row("handed_on", 900)], {}, "ok"),
        ([SENT, row("handed_on", 900), row("sent", 400, 0, 1, 1, 9, 0, FAR)], {}, "not measured"),
        ([ARRIVED, row("socket_read", 500, id=8, detail=2)], {}, "ok"),
        ([ARRIVED, row("socket_read", 500, id=8, detail=6)], {}, "failed"),  # where it arrived
        ([row("sent", 500, cpu=6, id=9, name=FAR)], {}, "failed"),  # by a softirq beside the NIC
    ],
)
def test_packets_that_are_not_accounted_for(hardware, rows, more, verdict):
    assert packets(hardware, rows, **more).verdict == verdict


def taken(hardware, rows, busy=None):
    """Of a CPU that the workload keeps busy for whatever time the rows leave."""
    own = row("task", 1, sum=SECOND - sum(one.sum for one in rows) if busy is None else busy)
    sample = Sample(1, [own, *rows, ARRIVED])
    found = intruders.Evidence(
        sample, 1, HostTotals(1, {0: 1, 1: 0}, {}, {}, 0), [77777], ["w", "x"]
    )
    return intruders.intruders(SUBJECT, hardware, (), found, LIMITS)


@pytest.mark.parametrize(
    ("thief", "is_avoidable"),
    [
        (row("task", 1, owner=2), True),
        (row("irq", 1, owner=0, detail=88888), True),
        (row("per_cpu_thread", 1, owner=0, name="irq/88888-eth9"), True),
        (row("softirq", 1, owner=0, detail=3, id=8), True),
        (row("softirq", 1, owner=0, detail=4 | 88889 << 8), True),
        (row("softirq", 1, owner=0, detail=3, id=traffic.NO_DEVICE), False),
        (row("softirq", 1, owner=0, detail=1), False),
        (row("per_cpu_thread", 1, owner=0, name="kworker/1:0"), False),
    ],
)
def test_whatever_takes_a_third_of_its_cpu_fails_it(hardware, thief, is_avoidable):
    assert taken(hardware, [thief._replace(sum=SECOND // 3)]).verdict == "failed"
    little = taken(hardware, [thief._replace(sum=SECOND // 100)])
    assert little.verdict == ("failed" if is_avoidable else "ok")


def test_its_own_io_is_no_intruder_and_time_that_nobody_had_is_not_measured(hardware):
    loopback = row("softirq", 1, detail=3, id=traffic.NO_DEVICE, sum=SECOND // 3)
    assert taken(hardware, [loopback]).verdict == "ok"
    assert taken(hardware, [], busy=SECOND // 2).summary == "it saw 50% of its CPUs' time"


def accessed(hardware, remote, touched=None, rows=(), family=None, bytes_read=0):
    found = Resident([Piece("anonymous", {0: 8 * MI, 1: remote}, NODE_0)], ALL_SEEN)
    evidence = access.Evidence(found, touched, Sample(1, rows), 1, family, bytes_read)
    return access.access(SUBJECT, hardware, evidence, LIMITS)


@pytest.mark.parametrize(
    ("touched", "verdict"),
    [
        (Touched(100, 0, 4000, 900, False, MI), "ok"),
        (Touched(100, 0, 4000, 900, False, MI / 2), "not measured"),
        (Touched(100, 0, 4000, 900, True, MI), "not measured"),
        (Touched(0, 0, 4000, 0, False, MI), "not measured"),
        ("this kernel has no DAMON", "not measured"),
        (None, "not measured"),
    ],
)
def test_silence_about_remote_pages_is_not_health(hardware, touched, verdict):
    assert accessed(hardware, MI, touched).verdict == verdict


@pytest.mark.parametrize(
    ("node", "seen", "verdict"), [(0, 64, "ok"), (0, 8, "not measured"), (1, 8, "failed")]
)
def test_reads_of_files_count_as_access(hardware, node, seen, verdict):
    rows = [row("file_read", 9, detail=node, sum=seen * MI)]
    assert accessed(hardware, 0, rows=rows, bytes_read=64 * MI).verdict == verdict


@pytest.mark.parametrize(
    ("pages", "flags", "verdict"),
    [
        (2048, [file_use.SHARED], "failed"),
        (2048, [0], "not measured"),
        (2048, [0, file_use.EXECUTABLE], "ok"),
        (8, [file_use.SHARED], "ok"),
    ],
)
def test_a_brief_remote_mapping_counts_unless_it_is_code_or_tiny(hardware, pages, flags, verdict):
    ids = [pages << file_use.PAGES_SHIFT | flag | 77 for flag in flags]
    rows = [row("file_fault", 900, detail=1, id=one, sum=64 * MI) for one in ids]
    assert accessed(hardware, 0, rows=rows).verdict == verdict


@pytest.mark.parametrize(
    ("family", "loads", "misses", "share", "source"),
    [
        ("ivybridge", 1000, 500, 0.5, "node-load-misses"),
        ("skylake", 500, 500, 0.5, "node-load-misses"),
        ("skylake", 1000, 0, 0, "node-load-misses"),
        ("sapphire_rapids", 500, 500, 0.5, "node-load-misses"),
        ("sapphire_rapids", 1000, 0, None, None),
        (None, 1000, 0, None, None),
    ],
)
def test_counters_mean_what_their_family_says(
    hardware, machine, family, loads, misses, share, source
):
    if family:
        machine.put("sys/bus/event_source/devices/cpu/caps/pmu_name", family)
    rows = [row("loads", loads), row("remote_loads", misses)]
    check = accessed(hardware, MI, None, rows, counters.of_this_cpu(Folder(str(machine.root))))
    assert (check.evidence.get("remote_share"), check.evidence.get("source")) == (share, source)


def test_memory_never_passes_with_too_much_that_is_or_may_be_remote():
    """Against a reference that looks at every piece on its own."""
    seeded, homes = (
        random.Random(5),
        [NODE_0, Home(IdSet.parse("1"), True), Home(IdSet.parse("0-1"), False)],
    )
    for _ in range(2000):
        pieces = [
            Piece(
                seeded.choice(("anonymous", "file", "cache", "code")),
                {seeded.randrange(3): seeded.choice((1, 30, 1000)) * MI},
                seeded.choice(homes),
            )
            for _ in range(seeded.randint(1, 4))
        ]
        (check,) = memory.residency(Resident(pieces, ALL_SEEN), LIMITS)
        worst = {"remote": 0, "doubtful": 0}
        for kinds in (["anonymous"], ["anonymous", "file"], ["anonymous", "file", "cache"]):
            own = [
                (*one, p.home) for p in pieces if p.kind in kinds for one in p.bytes_by_node.items()
            ]
            total = sum(size for _, size, _ in own) or 1
            remote = sum(size for node, size, home in own if node not in home.nodes)
            either = sum(s for node, s, home in own if node in home.nodes and len(home.nodes) > 1)
            worst = {
                "remote": max(worst["remote"], remote / total),
                "doubtful": max(worst["doubtful"], either / total),
            }
        expected = (
            "failed"
            if worst["remote"] > 0.05
            else "not measured"
            if worst["doubtful"] > 0.05
            else "ok"
        )
        assert check.verdict == expected, pieces


def process(machine, *areas):
    """Each area is its rights, inode, path, and pages on node 1. The process has a local heap."""
    maps, numa_maps = ["1000-2000 rw-p 0 00:00 0 [heap]"], ["1000 default heap anon=999 N0=999"]
    for index, (rights, inode, path, pages) in enumerate(areas, 1):
        start = index << 32
        maps.append(
            f"{start:x}-{start + (pages << 12):x} {rights} {start:x} 08:01 {inode}   {path}"
        )
        numa_maps.append(f"{start:x} default file={path} mapped={pages} N1={pages}")
    machine.put("proc/7/maps", "\n".join(maps)).put("proc/7/numa_maps", "\n".join(numa_maps))
    return Folder(str(machine.root))


def judged(hardware, tree):
    found = resident.resident(SUBJECT, hardware, {7: read_areas(7, tree)}, tree)
    return next(memory.residency(found, LIMITS))


@pytest.mark.parametrize(
    ("areas", "verdict"),
    [
        ([("r-xp", 5, "/opt/libbig.so", 90_000), ("rw-p", 5, "/opt/libbig.so", 1)], "ok"),
        ([("r--p", 5, "/usr/lib/locale/locale-archive", 900)], "ok"),
        ([("r--s", 5, "/run/table", 200)], "failed"),
        ([("r--p", 5, "/srv/part", 4)] * 50, "failed"),
        ([("r-xp", 5, "/srv/data.so", 200)], "failed"),
    ],
)
def test_code_is_told_from_data_by_what_it_is_in_a_snapshot_too(hardware, machine, areas, verdict):
    tree = process(machine, *areas)
    assert judged(hardware, tree).verdict == verdict
    scrubbed = without_names(tree.read("proc/7/maps"))
    machine.put("proc/7/maps", scrubbed)
    assert judged(hardware, tree).verdict == verdict and areas[0][2] not in scrubbed


@pytest.mark.parametrize(("pages", "verdict"), [(500, "ok"), (500_000, "failed")])
def test_a_snapshot_without_maps_takes_small_files_for_code(hardware, machine, pages, verdict):
    tree = process(machine, ("r--p", 5, "/model", pages))
    (machine.root / "proc/7/maps").unlink()
    assert judged(hardware, tree).verdict == verdict


@pytest.mark.parametrize(
    ("charges", "verdict"),
    [
        (f"anon N0={4 * MI} N1=0\nfile N0=0 N1={MI}\nfile_mapped N0=0 N1={MI}", "ok"),
        (f"anon N0={4 * MI} N1=0\nfile N0=0 N1={MI}\nfile_mapped N0=0 N1=0", "failed"),
        (f"anon N0={4 * MI} N1={64 * MI}", "not measured"),
    ],
)
def test_memory_is_held_against_its_cgroups_count(hardware, machine, charges, verdict):
    machine.put("sys/fs/cgroup/w/memory.numa_stat", charges)
    assert judged(hardware, process(machine)).verdict == verdict


@pytest.mark.parametrize("policy", ["prefer (many):0-1", "weighted interleave:0-1"])
def test_a_policy_with_a_space_is_read_whole(machine, policy):
    machine.put("proc/7/numa_maps", f"7f00 {policy} anon=2 N0=2")
    (mapping,) = procfs.mappings(7, Folder(str(machine.root)))
    assert mapping.policy == policy.replace(" ", "-")


@pytest.mark.parametrize(("name", "verdict"), [("kvm-nx-lpage-re", "ok"), ("worker", "failed")])
def test_kvms_own_worker_may_have_a_vcpus_mask(monkeypatch, name, verdict):
    names, pin = {1: "CPU 0/KVM", 2: name}, IdSet.parse("1")
    monkeypatch.setattr(procfs, "stat", lambda t, _: procfs.Stat(names[t], "S", 0, 0, 1, 0))
    cell = Cell(0, IdSet.parse("0"), ((0, 1),), IdSet(), 0, MI)
    vm = SUBJECT._replace(cells=(cell,), emulator=IdSet.parse("0"))
    assert guest.vcpus(vm, {1: pin, 2: pin}).verdict == verdict


@pytest.mark.parametrize(
    ("asked", "lacks", "chosen"),
    [(None, 0, "libbpf"), (None, 1, "bcc"), ("bcc", 0, "bcc"), ("libbpf", 1, None)],
)
def test_bcc_serves_where_libbpf_cannot_or_when_asked_for(monkeypatch, asked, lacks, chosen):
    monkeypatch.setattr(probes, "libbpf_lack", lambda: HostCannot("no libbpf") if lacks else None)
    monkeypatch.setattr(probes, "bcc_python", lambda: "python3")
    if chosen:
        assert probes.choose_loader(asked)[0] == chosen
    else:
        with pytest.raises(HostCannot, match="no libbpf"):
            probes.choose_loader(asked)


def test_python_and_the_probes_agree_on_their_names():
    source = "".join(file.read_text() for file in (Path(__file__).parents[1] / "bpf").iterdir())
    kinds = re.findall(r"\w+", re.search(r"enum kind \{(.*?)KINDS", source, re.S)[1])
    assert [kind.lower() for kind in kinds] == layout.KINDS
    needed = {*probes.OWNERS, *(name for names in probes.NEEDS.values() for name in names)}
    assert set(re.findall(r"(?m)^int (on_\w+)", source)) - needed == {"on_hint_fault"}
