"""What works on a host."""

from collections.abc import Iterator, Sequence

from numapin.model.results import Json
from numapin.reports.layout import wrapped
from numapin.verify.doctor import Diagnosis


def as_json(found: Sequence[Diagnosis]) -> Json:
    return {"checks": [one._asdict() for one in found]}


def text(found: Sequence[Diagnosis]) -> Iterator[str]:
    for name, state, summary, remedy in found:
        yield from wrapped(f"{state:<9}{name:<12}", summary)
        if remedy:
            yield from wrapped(f"{'remedy':>15}      ", remedy)
