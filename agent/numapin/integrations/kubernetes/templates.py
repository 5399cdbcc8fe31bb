"""Finds pod templates inside objects of any kind, such as a JobSet or a RayCluster."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from numapin.inputs.documents import MAX_DEPTH, Field

Table = Mapping[str, Any]


class Template(NamedTuple):
    spec: Field
    around: tuple[Field, ...]  # the tables that hold it, from the object inwards
    steps: tuple[str, ...]  # the keys that lead to it, and the names of entries of lists


def is_pod_spec(table: Table) -> bool:
    return isinstance(table.get("containers"), list)


def _entry_name(entry: Field) -> str:
    table = entry.value if isinstance(entry.value, dict) else {}
    return str(table.get("name") or table.get("groupName") or entry.path[-1])


def _search(at: Template, is_spec: Callable[[Table], bool]) -> Iterator[Template]:
    field, around, steps = at
    if len(steps) > MAX_DEPTH:
        return
    if isinstance(field.value, list):
        for entry in field.items():
            yield from _search(Template(entry, around, (*steps, _entry_name(entry))), is_spec)
    elif isinstance(field.value, dict) and is_spec(field.value):
        yield at
    elif isinstance(field.value, dict):
        for key, inner in field.entries().items():
            if key not in ("metadata", "status"):
                yield from _search(Template(inner, (*around, field), (*steps, key)), is_spec)


def templates_in(whole: Field, is_spec: Callable[[Table], bool]) -> dict[str, Template]:
    """Each by an ending for its name: the steps that set it apart from the others."""
    found = list(_search(Template(whole, (), ()), is_spec))
    common = set.intersection(*(set(one.steps) for one in found)) if found else set()
    named: dict[str, Template] = {}
    for number, template in enumerate(found):
        own = "".join(f"-{step.lower()}" for step in template.steps if step not in common)
        ending = re.sub(r"[^a-z0-9]+", "-", own)[:60].rstrip("-")
        named[f"{ending}-{number}" if ending in named else ending] = template
    return named
