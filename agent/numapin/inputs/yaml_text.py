"""YAML with every scalar left as text, each key's line, and bounded size."""

from collections.abc import Iterator
from typing import Any

import yaml

from numapin.model.errors import BadInput, quoted

MAX_DEPTH = 64
MAX_VALUES = 500_000

Path = tuple[str | int, ...]


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    """Builds from events: YAML 1.1's own typing reads 010 as 8 and a PCI address as a time."""

    def __init__(self, name: str, events: Iterator[Any]) -> None:
        self.name, self.events = name, events
        self.lines: dict[Path, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.values = 0  # as if every alias were written out

    def error(self, event: Any, message: str, hint: str = "") -> BadInput:
        return BadInput(f"{self.name}:{_line(event)}: {message}", hint)

    def build(self, event: Any, path: Path) -> Any:
        self.lines.setdefault(path, _line(event))
        before = self.values
        self.values += 1
        if len(path) > MAX_DEPTH or self.values > MAX_VALUES:
            limits = f"the limits are {MAX_DEPTH} levels and {MAX_VALUES} values"
            raise self.error(event, "too large or nested too deeply", limits)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"no anchor is named {quoted(event.anchor)}")
            value, size = self.anchors[event.anchor]
            self.values += size
            return value
        if isinstance(event, yaml.ScalarEvent):
            null = event.implicit[0] and event.value in ("", "~", "null", "Null", "NULL")
            value = None if null else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self.build(item, (*path, len(value))))
        else:
            value = self.mapping(path)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before
        return value

    def mapping(self, path: Path) -> dict[str, Any]:
        table: dict[str, Any] = {}
        while not isinstance(key := next(self.events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self.error(
                    key, "a key must be text", "if this is a template, render it first"
                )
            if key.value in table:
                raise self.error(key, f"{quoted(key.value)} is given twice", "keep one")
            self.lines[(*path, key.value)] = _line(key)
            table[key.value] = self.build(next(self.events), (*path, key.value))
        merged = table.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self.error(key, "<< must merge keys with values")
            table = {**other, **table}
        return table


def parse_yaml(name: str, text: str) -> list[tuple[Any, dict[Path, int]]]:
    documents = []
    try:
        events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        builder = _Builder(name, events)
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                builder.lines = {}
                if (value := builder.build(next(events), ())) is not None:
                    documents.append((value, builder.lines))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise BadInput(
            f"{name}{f':{mark.line + 1}' if mark else ''}: not valid YAML: "
            f"{getattr(error, 'problem', None) or getattr(error, 'reason', error)}",
            "indent with spaces, not tabs" if "\t" in text else "check the indentation and quotes",
        ) from None
    return documents
