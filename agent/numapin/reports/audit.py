"""What an audit found."""

from collections.abc import Iterator

from numapin.model.idset import IdSet
from numapin.model.results import Json
from numapin.reports.layout import wrapped
from numapin.verify.audit import Audit


def as_json(found: Audit) -> Json:
    return {
        "pinned": [
            {
                "name": subject.name,
                "kind": kind,
                "by": by,
                "cgroup": subject.cgroup,
                "cpus": str(subject.cpus),
                "mems": str(subject.mems),
                "devices": list(subject.devices),
            }
            for subject, kind, by in found.pinned
        ],
        "findings": [finding._asdict() for finding in found.findings],
        "kubelet": found.kubelet,
        "neighbours": [
            {
                "name": held.holder,
                "cpus": str(held.cpus),
                "shared_cpus": str(IdSet.union(held.shares)),
                "memory": [grant._asdict() for grant in held.memory],
                "devices": list(held.devices),
            }
            for held in found.neighbours
        ],
    }


def text(found: Audit) -> Iterator[str]:
    if kubelet := found.kubelet:
        known = (f"{key.replace('_', ' ')} {value}" for key, value in kubelet.items() if value)
        yield from wrapped("kubelet: ", ", ".join(known) or "its settings are unknown")
    for one, kind, by in found.pinned:
        yield from wrapped("", f"{kind} {one.name}: CPUs {one.cpus} by {by}, mems {one.mems}")
    if not found.pinned:
        yield "nothing pinned was found"
    for held in found.neighbours:
        yield from wrapped("in use: ", f"{held.listed}, by {held.holder}")
    for severity, subject, check, summary, remedy in found.findings:
        yield ""
        yield from wrapped(f"{severity:<9}", f"{subject}: {check}: {summary}")
        if remedy:
            yield from wrapped(f"{'remedy':<9}", remedy)
    if not found.findings:
        yield "no findings"
