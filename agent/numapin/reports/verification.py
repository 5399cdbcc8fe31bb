"""Verdicts as JSON, and for the terminal in words only, with no colour."""

from collections.abc import Iterator

from numapin.model.quantity import counted
from numapin.model.results import Json
from numapin.reports.layout import wrapped
from numapin.verify.check import Check, Result, Verification

AFFINITIES_IN_TEXT, AFFINITIES_IN_JSON = 8, 1000
WORDS = {"ok": "ok", "failed": "FAILED", "not measured": "not measured"}
INDENT = " " * 28


def _check_json(check: Check) -> Json:
    return check._asdict() | {
        "remedy": check.remedy or None,
        "details": list(check.details),
        "evidence": dict(check.evidence),
    }


def _result_json(result: Result) -> Json:
    subject, affinities = result.subject, result.affinities[:AFFINITIES_IN_JSON]
    return {
        "name": subject.name,
        "verdict": result.verdict,
        "not_measured": len(result.named("not measured")),
        "exclusive": subject.exclusive,
        "cpus": str(subject.cpus),
        "mems": str(subject.mems),
        "devices": list(subject.devices),
        "affinities": [{"pid": pid, "cpus": str(mask)} for pid, mask in affinities],
        "checks": list(map(_check_json, result.checks)),
    }


def as_json(found: Verification) -> Json:
    return {
        "verdict": found.verdict,
        "seconds": round(found.seconds, 3),
        "probe_error": found.probe_error,
        "dropped_events": found.dropped_events,
        "workloads": list(map(_result_json, found.results)),
    }


def _result_text(result: Result) -> Iterator[str]:
    for pid, mask in result.affinities[:AFFINITIES_IN_TEXT]:
        yield from wrapped(f"pid {pid}'s current affinity list: ", mask.taskset())
    if len(result.affinities) > AFFINITIES_IN_TEXT:
        yield "(--json lists more)"
    for check in result.checks:
        yield from wrapped(f"  {WORDS[check.verdict]:<14}{check.name:<12}", check.summary)
        for detail in check.details:
            yield from wrapped(INDENT, detail)
        if check.remedy:
            yield from wrapped(f"{'remedy':>22}      ", check.remedy)
    failed, unmeasured = result.named("failed"), result.named("not measured")
    closing = f"FAILED ({', '.join(failed)})" if failed else result.verdict
    if unmeasured and result.verdict != "not measured":
        closing += f", with {counted(len(unmeasured), 'check')} not measured"
    yield from wrapped("", f"{result.subject.name}: {closing}")


def text(found: Verification) -> Iterator[str]:
    for index, result in enumerate(found.results):
        if index:
            yield ""
        yield from _result_text(result)
    if not found.results:
        yield "nothing is placed, so nothing was verified"
