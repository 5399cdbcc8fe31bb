"""Verdicts and findings for the terminal, written from their JSON. Words only, no colour."""

from collections.abc import Iterator

from numapin.cli.output import wrapped
from numapin.model.idset import IdSet
from numapin.model.quantity import counted
from numapin.reports.views import Json

AFFINITY_LINES = 8
WORDS = {"ok": "ok", "failed": "FAILED", "not measured": "not measured"}
INDENT = " " * 28


def _workload(view: Json) -> Iterator[str]:
    for line in view["affinities"][:AFFINITY_LINES]:
        cpus = IdSet.parse(line["cpus"]).taskset()
        yield from wrapped(f"pid {line['pid']}'s current affinity list: ", cpus)
    if len(view["affinities"]) > AFFINITY_LINES:
        yield "(--json lists more)"
    for check in view["checks"]:
        yield from wrapped(f"  {WORDS[check['verdict']]:<14}{check['name']:<12}", check["summary"])
        for detail in check["details"]:
            yield from wrapped(INDENT, detail)
        if check["remedy"]:
            yield from wrapped(f"{'remedy':>22}      ", check["remedy"])
    failed = [check["name"] for check in view["checks"] if check["verdict"] == "failed"]
    closing = f"FAILED ({', '.join(failed)})" if failed else view["verdict"]
    if view["not_measured"] and view["verdict"] != "not measured":
        closing += f", with {counted(view['not_measured'], 'check')} not measured"
    yield from wrapped("", f"{view['name']}: {closing}")


def verification(view: Json) -> Iterator[str]:
    for index, workload in enumerate(view["workloads"]):
        yield from [""] * bool(index)
        yield from _workload(workload)
    if not view["workloads"]:
        yield "nothing is placed, so nothing was verified"


def audit(view: Json) -> Iterator[str]:
    if kubelet := view["kubelet"]:
        known = (f"{key.replace('_', ' ')} {value}" for key, value in kubelet.items() if value)
        yield from wrapped("kubelet: ", ", ".join(known) or "its settings are unknown")
    for found in view["pinned"]:
        yield from wrapped(
            "",
            "{kind} {name}: CPUs {cpus} by {by}, mems {mems}".format_map(found),
        )
    if not view["pinned"]:
        yield "nothing pinned was found"
    for finding in view["findings"]:
        yield ""
        yield from wrapped(
            f"{finding['severity']:<9}",
            f"{finding['subject']}: {finding['check']}: {finding['summary']}",
        )
        yield from wrapped(f"{'remedy':<9}", finding["remedy"]) if finding["remedy"] else ()
    if not view["findings"]:
        yield "no findings"
