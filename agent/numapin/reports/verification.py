"""Verdicts as JSON, and for the terminal in words only, with no colour."""

from collections.abc import Iterator

from numapin.model.quantity import counted
from numapin.model.results import Json
from numapin.reports.layout import wrapped
from numapin.verify.check import SETTING, UNSEEN, Check, Result, Verification

AFFINITIES_IN_TEXT, AFFINITIES_IN_JSON = 8, 1000
WORDS = {"ok": "ok", "failed": "FAILED", "not measured": "not measured"}
INDENT = " " * 28


def _note_json(check: Check) -> Json:
    coverage = check.coverage
    return {
        "name": check.name,
        "summary": check.summary,
        "details": list(check.details),
        "evidence": dict(check.evidence),
        "coverage": {"share": round(coverage.share, 4), "of": coverage.of},
    }


def _check_json(check: Check) -> Json:
    return _note_json(check) | {"verdict": check.verdict, "remedy": check.remedy or None}


def _result_json(result: Result) -> Json:
    subject, affinities = result.subject, result.affinities[:AFFINITIES_IN_JSON]
    return {
        "name": subject.name,
        "verdict": result.verdict,
        "not_measured": len(result.named("not measured")),
        "exclusive": subject.exclusive and subject.is_placed,
        "cpus": str(subject.cpus),
        "mems": str(subject.mems),
        "devices": list(subject.devices),
        "affinities": [{"pid": pid, "cpus": str(mask)} for pid, mask in affinities],
        "checks": list(map(_check_json, result.checks)),
        "notes": list(map(_note_json, result.notes)),
        "suggestion": result.suggestion or None,
    }


def as_json(found: Verification) -> Json:
    return {
        "verdict": found.verdict,
        "seconds": round(found.seconds, 3),
        "probe_error": found.probe_error,
        "dropped_events": found.dropped_events,
        "loader": found.loader,
        "workloads": list(map(_result_json, found.results)),
    }


def _check_text(word: str, check: Check) -> Iterator[str]:
    yield from wrapped(f"  {word:<14}{check.name:<12}", check.summary)
    for detail in check.details:
        yield from wrapped(INDENT, detail)
    if check.coverage not in (SETTING, UNSEEN) and check.verdict != "not measured":
        yield from wrapped(INDENT, check.coverage.text)


def _result_text(result: Result, loader: str | None) -> Iterator[str]:
    for pid, mask in result.affinities[:AFFINITIES_IN_TEXT]:
        yield from wrapped(f"pid {pid}'s current affinity list: ", mask.taskset())
    if len(result.affinities) > AFFINITIES_IN_TEXT:
        yield "(--json lists more)"
    for check in result.checks:
        yield from _check_text(WORDS[check.verdict], check)
        if check.remedy:
            yield from wrapped(f"{'remedy':>22}      ", check.remedy)
    for note in result.notes:
        yield from _check_text("note", note)
    if loader:
        yield f"  {'note':<14}{'probes':<12}loaded by {loader}"
    if result.suggestion:
        yield result.suggestion  # on one line, to be pasted
    failed, unmeasured = result.named("failed"), result.named("not measured")
    closing = f"FAILED ({', '.join(failed)})" if failed else result.verdict
    if unmeasured and result.verdict != "not measured":
        closing += f", with {counted(len(unmeasured), 'check')} not measured"
    yield from wrapped("", f"{result.subject.name}: {closing}")


def text(found: Verification) -> Iterator[str]:
    for index, result in enumerate(found.results):
        if index:
            yield ""
        yield from _result_text(result, found.loader)
    if not found.results:
        yield "nothing is placed, so nothing was verified"
