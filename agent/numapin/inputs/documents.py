"""Turns a file that someone typed into values that know where they came from."""

from __future__ import annotations

import codecs
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from numapin.model.errors import BadInput, likely, quoted

MAX_BYTES = 4 << 20
MAX_DEPTH = 64

T = TypeVar("T")
Word = TypeVar("Word", bound=str)
Path = tuple[str | int, ...]


def fold(word: str) -> str:
    """Letter case, and the choice of -, _ or neither, never matter in keys and fixed words."""
    return re.sub(r"[-_\s]", "", word.lower())


class Source(NamedTuple):
    name: str
    text: str = ""
    lines: Mapping[Path, int] | None = None  # where the parser gives them

    def line_of(self, path: Path) -> int | None:
        if self.lines is not None:
            return self.lines.get(path)
        at = 0
        for index, key in enumerate(path):
            if isinstance(key, str):
                pattern = re.compile(
                    rf"(?m)(?:^|[\[{{,.])[ \t]*[\"']?({re.escape(key)})[\"']?[ \t]*[=:.\]]"
                )
                found = pattern.search(self.text, at)
                in_list = any(isinstance(earlier, int) for earlier in path[:index])
                if not found or (in_list and pattern.search(self.text, found.end())):
                    return None
                at = found.start(1)
        return self.text.count("\n", 0, at) + 1 if path and self.text else None


class Field(NamedTuple):
    value: Any
    source: Source
    path: Path = ()

    def error(self, message: str, hint: str = "") -> BadInput:
        line = self.source.line_of(self.path)
        keys = "".join(f"[{k}]" if isinstance(k, int) else f".{k[:80]}" for k in self.path)
        place = [self.source.name + (f":{line}" if line else ""), keys.removeprefix(".")]
        return BadInput(": ".join([*filter(None, place), message]), hint)

    def child(self, key: str | int, value: Any) -> Field:
        return Field(value, self.source, (*self.path, key))

    def entries(self) -> dict[str, Field]:
        """A table whose keys are the user's own words."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"expected keys with values, found {quoted(self.value)}")
        return {key.strip(): self.child(key, value) for key, value in self.value.items()}

    def table(self, keys: Iterable[str], *, others: bool = False) -> dict[str, Field]:
        """A table of known keys. With `others`, only near misses of them are errors."""
        known, found = {fold(key): key for key in keys}, {}
        for written, field in self.entries().items():
            key = known.get(fold(written))
            if key is None:
                if not others or near_miss(fold(written), known):
                    raise field.error("unknown key", likely(written, known.values()))
            elif key in found:
                raise field.error(f"{key} is given twice", "keep one")
            elif field.value is not None:
                found[key] = field
        return found

    def items(self) -> list[Field]:
        """A list, or one value that stands for a list of it."""
        if not isinstance(self.value, list):
            return [] if self.value is None else [self]
        return [self.child(index, value) for index, value in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str | int | float):
            raise self.error(f"expected a single value, found {quoted(self.value)}")
        text = str(self.value).strip()
        if not text.isprintable() and re.search("[\0\ud800-\udfff]", text):
            raise self.error(f"{quoted(text)} is not valid text", "type it again")
        return text

    def words(self) -> list[Field]:
        """A list, in which commas may also separate entries."""
        return [
            item._replace(value=word.strip())
            for item in self.items()
            for word in item.text().split(",")
            if word.strip()
        ]

    def parsed(self, parse: Callable[[str], T]) -> T:
        text = self.text()
        try:
            return parse(text)
        except BadInput as error:
            raise self.error(error.message, error.hint) from None

    def choice(self, choices: Sequence[Word]) -> Word:
        text = self.text()
        for word in choices:
            if fold(word) == fold(text):
                return word
        raise self.error(f"unknown value {quoted(text)}", likely(text, choices))

    def flag(self) -> bool:
        yes = ("true", "yes", "on", "1")
        return self.choice((*yes, "false", "no", "off", "0")) in yes

    def integer(self, least: int = 0, most: int = 1 << 31) -> int:
        text = self.text()
        if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
            raise self.error(f"{quoted(text)} is not a whole number")
        if not least <= int(text) <= most:
            raise self.error(f"{text} is out of range", f"give a number from {least} to {most}")
        return int(text)

    def check_version(self, current: int) -> None:
        if self.integer(1) > current:
            raise self.error(f"this numapin reads version {current}", "upgrade numapin")


def near_miss(word: str, known: Iterable[str]) -> bool:
    """One letter is missing, added or changed, or two neighbours are swapped."""

    def shortened(text: str) -> set[str]:
        return {text, *(text[:i] + text[i + 1 :] for i in range(len(text)))}

    return 4 < len(word) < 40 and any(shortened(word) & shortened(key) for key in known)


def decode(data: bytes, name: str) -> str:
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        # Only comments can hold anything but ASCII, so which legacy code page does not matter.
        text = data.decode("latin-1")
    if "\0" in text:
        raise BadInput(f"{name}: not a text file", "save it as UTF-8")
    return re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a")


def read_text(path: str, limit: int = MAX_BYTES) -> str:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}", "check the path and its permissions") from None
    if len(data) > limit:
        raise BadInput(f"{path}: too large", f"the limit is {limit >> 20}Mi")
    return decode(data, path)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise BadInput(f"{quoted(key)} is given twice", "keep one")
        table[key] = value
    return table


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_once_each)
    except RecursionError:
        raise BadInput("nested too deeply") from None
    except ValueError as error:
        raise BadInput(f"not valid JSON: {error}") from None


def _parse_toml(text: str) -> Any:
    import tomli

    # The parser takes quadratic time over a key of very many dots.
    if re.search(rf"(?m)^[ \t]*[^#\s=.](?:[^#\n=.]*\.){{{MAX_DEPTH}}}", text):
        raise BadInput("nested too deeply", f"the limit is {MAX_DEPTH} levels")
    try:
        return tomli.loads(text)
    except RecursionError:
        raise BadInput("nested too deeply") from None
    except ValueError as error:
        hint = 'put text and sizes in straight quotes, like memory = "4Gi"'
        twice = "overwrite" in str(error) or "twice" in str(error)
        raise BadInput(f"not valid TOML: {error}", "keep one" if twice else hint) from None


def _syntax(name: str, text: str) -> str:
    suffix = name.rpartition(".")[2].lower()
    if suffix in ("toml", "json", "yaml", "yml"):
        return suffix
    if re.match(r"\s*(\{|\[\s*\{)", text):
        return "json"
    first = re.search(r"(?m)^[ \t]*[^#\s].*", text)
    return "toml" if first and re.match(r"\s*(\[|[\w.\"'-]+\s*=)", first[0]) else "yaml"


def parse_documents(name: str, text: str) -> list[Field]:
    syntax = _syntax(name, text)
    if syntax in ("yaml", "yml"):
        from numapin.inputs.yaml_text import parse_yaml

        return [Field(value, Source(name, "", lines)) for value, lines in parse_yaml(name, text)]
    try:
        value = parse_json(text) if syntax == "json" else _parse_toml(text)
    except BadInput as error:
        raise BadInput(f"{name}: {error.message}", error.hint) from None
    return [Field(value, Source(name, text))]


def read_documents(path: str) -> list[Field]:
    return parse_documents(path, read_text(path))
