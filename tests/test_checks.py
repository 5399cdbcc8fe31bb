"""Partial evidence may fail a check, but never pass it."""

from types import SimpleNamespace

import pytest

from numapin.host.procfs import mappings
from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.model.config import Thresholds
from numapin.model.idset import IdSet
from numapin.verify import memory, traffic
from numapin.verify.accessed import Touched
from numapin.verify.check import Subject
from numapin.verify.examine import Examination
from numapin.verify.probes import Row, Sample

SUBJECT = Subject("w", "/w", IdSet.parse("1"), IdSet.parse("0"), True)


@pytest.fixture
def hardware(machine):
    machine.times(2).nic("eth0", 1, -1)
    return read_machine(Folder(str(machine.root)))


@pytest.mark.parametrize(
    ("node", "pages", "dropped", "missing", "verdict"),
    [
        (0, 1000, 0, {}, "ok"),
        (0, 3, 0, {}, "not measured"),
        (1, 3, 0, {}, "not measured"),
        (0, 1000, 7, {}, "not measured"),
        (0, 1000, 0, {"allocations": "no such hook"}, "not measured"),
        (0, 1000, 0, {"new cgroups": "no such hook"}, "not measured"),
        (1, 1000, 7, {}, "failed"),
    ],
)
def test_few_samples_dropped_events_and_missing_hooks(
    hardware, node, pages, dropped, missing, verdict
):
    examination = Examination(hardware, Thresholds(), ())
    sample = Sample(1, [Row("pages", 1, 1, node, 0, pages, 0, "")], [], dropped, missing)
    examination._stop_probes([SUBJECT], SimpleNamespace(stop=lambda: sample))
    check = examination._sampled(
        SUBJECT,
        "allocations",
        lambda s: memory.allocations(SUBJECT, hardware, s.rows, Thresholds()),
    )
    assert check.verdict == verdict


def test_packets_of_a_device_on_no_known_node(hardware):
    sample = Sample(1, [Row("sent", 1, 1, 0, 0, 500, 50_000, "0000:01:00.0")], [], 0, {})
    check = traffic.traffic(SUBJECT, hardware, sample, 1, {}, Thresholds())
    assert check.verdict == "not measured" and "unknown" in check.summary


@pytest.mark.parametrize(
    ("touched", "verdict"),
    [
        (Touched(100, 0, 4000, 900, False), "ok"),
        (Touched(100, 0, 4000, 900, True), "not measured"),
        (Touched(0, 0, 4000, 0, False), "not measured"),
        ("this kernel has no DAMON", "not measured"),
        (None, "not measured"),
    ],
)
def test_silence_about_remote_pages_is_not_health(hardware, machine, touched, verdict):
    machine.put("proc/7/numa_maps", "7f00 default anon=2000 N0=1000 N1=1000 kernelpagesize_kB=4")
    found = {7: mappings(7, Folder(str(machine.root)))}
    assert (
        memory.access(SUBJECT, hardware, found, None, 1, touched, Thresholds()).verdict == verdict
    )


@pytest.mark.parametrize(("pages", "verdict"), [(500, "ok"), (500_000, "failed")])
def test_a_remote_file_counts_once_it_is_too_large_to_be_code(hardware, machine, pages, verdict):
    lines = f"7f00 default anon=100 N0=100 kernelpagesize_kB=4\n7f10 default file=/model mapped={pages} N1={pages} kernelpagesize_kB=4"
    found = {7: mappings(7, Folder(str(machine.put("proc/7/numa_maps", lines).root)))}
    assert [
        check.verdict for check in memory.residency(SUBJECT, hardware, found, Thresholds())
    ] == [verdict]
