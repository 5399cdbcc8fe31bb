"""Requests from files, flags and API bodies. Flags are read as a table with the same keys."""

import re
from collections.abc import Mapping
from typing import Any

from numapin.inputs.documents import Field, fold
from numapin.inputs.spec import names_host, not_portable, read_spec
from numapin.model.errors import BadInput, quoted
from numapin.model.flavor import flavor_of
from numapin.model.names import instance_name, is_template, parse_name, parse_unit_or_template
from numapin.model.quantity import (
    parse_bytes,
    parse_hugepage_bytes,
    parse_microseconds,
    parse_millicpus,
    parse_page_size,
)
from numapin.model.request import (
    ACROSS_CORES,
    CLOSENESSES,
    CORE_KINDS,
    CPU_POLICIES,
    FULL_CORES,
    IDLE_SIBLINGS,
    MEMORY_POLICIES,
    MEMORY_TIERS,
    OPTIONS,
    PARTITIONS,
    POLICIES,
    RULES,
    SCOPES,
    STRATEGIES,
    WORKLOAD,
    Request,
)
from numapin.model.scheduling import parse_scheduling

VERSION = 1
ANNOTATION = "numapin.io/"
MAX_WORKLOADS = 10_000
MAX_COUNT = 1024
CHOICES: Mapping[str, tuple[str, ...]] = {
    "policy": POLICIES,
    "rule": RULES,
    "strategy": STRATEGIES,
    "scope": SCOPES,
    "cpu-policy": CPU_POLICIES,
    "core-kind": CORE_KINDS,
    "partition": PARTITIONS,
    "closeness": CLOSENESSES,
    "memory-tier": MEMORY_TIERS,
    "memory-policy": MEMORY_POLICIES,
}
FLAGS = ("movable", "shared-cpus", "secondary-processes")
SETTINGS = (*CHOICES, *FLAGS, "near", "options", "spec", "wake-latency", "governor", "scheduler")
NAMES = {
    "name": parse_name,
    "unit": parse_unit_or_template,
    "affinity": parse_name,
    "anti-affinity": parse_name,
}
KEYS = ("version", *NAMES, "count", "cpus", "memory", "hugepages", "vfs", "devices", *SETTINGS)


def pairs(field: Field, bare: str | None = None) -> list[tuple[Field, Field]]:
    """A table, or a list of KEY=VALUE. A key alone has the value `bare`."""
    if isinstance(field.value, dict):
        return [(value._replace(value=key), value) for key, value in field.entries().items()]
    found = []
    for word in field.words():
        key, equals, value = word.text().partition("=")
        if not equals and bare is None:
            raise word.error(f"{quoted(key)} lacks a value", "write it as KEY=VALUE")
        found.append((word._replace(value=key), word._replace(value=value if equals else bare)))
    return found


def read_options(field: Field, choices: tuple[str, ...] = OPTIONS) -> dict[str, bool]:
    options = {key.choice(choices): value.flag() for key, value in pairs(field, "true")}
    if options.get(FULL_CORES) and options.get(ACROSS_CORES):
        raise field.error(f"{FULL_CORES} contradicts {ACROSS_CORES}", "keep one")
    return options


def add_hugepages(hugepages: dict[int, int], size: Field, amount: Field) -> None:
    page = size.parsed(parse_page_size)
    if page in hugepages:
        raise size.error("this page size is given twice", "keep one")
    hugepages[page] = amount.parsed(lambda text: parse_hugepage_bytes(text, page))


def read_hugepages(field: Field) -> dict[int, int]:
    hugepages: dict[int, int] = {}
    for size, amount in pairs(field):
        add_hugepages(hugepages, size, amount)
    return {page: size for page, size in hugepages.items() if size}


def _counts(field: Field) -> dict[str, int]:
    counts: dict[str, int] = {}
    for key, value in pairs(field, "1"):
        if key.text() in counts:
            raise key.error(f"{quoted(key.text())} is given twice", "give it once, with the sum")
        counts[key.text()] = value.integer(0, 65536)
    return {name: count for name, count in counts.items() if count}


def _cpus(field: Field) -> int:
    if isinstance(field.value, list) or re.fullmatch(r"\d+(\s*[-,]\s*\d+)+", field.text()):
        raise not_portable("cpus", field)
    return field.parsed(parse_millicpus)


def _near(field: Field) -> str:
    kind, colon, name = field.text().partition(":")
    if fold(kind + colon) != WORKLOAD:
        return field.text()
    return WORKLOAD + field._replace(value=name).parsed(parse_name)


def _check_count(request: Request, field: Field) -> None:
    if request.unit and not is_template(request.unit):
        raise field.error(f"{request.unit} is one unit", "name a template, like worker@.service")
    field._replace(value=str(request.copies - 1)).parsed(lambda n: instance_name(request.name, n))


def parse_governor(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_-]{1,15}", text.lower()):
        raise BadInput(f"{quoted(text)} is not a governor's name", "write it like performance")
    return text.lower()


def check_settings(request: Request, document: Field) -> None:
    """Those that rule each other out."""
    if request.shared_cpus and request.partition:
        cause = "one cgroup cannot use both a partition's CPUs and shared ones"
        raise document.error(f"partition cannot go with shared-cpus: {cause}", "leave out one")
    if request.shared_cpus and parse_scheduling(request.scheduler or "other").is_real_time:
        cause = "a real-time thread on a shared CPU would starve its neighbours"
        hint = "have the program give its polling threads their priority itself"
        raise document.error(f"scheduler cannot go with shared-cpus: {cause}", hint)
    if request.is_guest and (
        request.shared_cpus or request.core_kind or request.options.get(IDLE_SIBLINGS)
    ):
        hint = "use hw:cpu_policy=mixed or hw:cpu_thread_policy=isolate"
        raise document.error("a guest takes no shared-cpus, core-kind or idle-siblings", hint)
    if request.is_guest and (request.closeness or request.memory_tier or request.memory_policy):
        raise document.error(
            "a guest takes no closeness, memory-tier or memory-policy", "leave it out"
        )
    if request.memory_policy == "prefer" and not request.memory_tier:
        raise document.error("memory-policy: prefer needs a tier to prefer", "give memory-tier")


def read_settings(table: Mapping[str, Field]) -> dict[str, Any]:
    """The keys that say how to place, as fields of a Request."""
    found: dict[str, Any] = {
        key.replace("-", "_"): table[key].choice(choices)
        for key, choices in CHOICES.items()
        if key in table
    }
    if "near" in table:
        found["near"] = tuple(dict.fromkeys(map(_near, table["near"].words())))
    found |= {key.replace("-", "_"): table[key].flag() for key in FLAGS if key in table}
    if "wake-latency" in table:
        found["wake_latency_us"] = table["wake-latency"].parsed(parse_microseconds)
    if "governor" in table:
        found["governor"] = table["governor"].parsed(parse_governor)
    if "scheduler" in table:
        found["scheduler"] = str(table["scheduler"].parsed(parse_scheduling))
    if "options" in table:
        found["options"] = read_options(table["options"])
    if "spec" in table:
        found["spec"] = read_spec(table["spec"])
    return found


def _read_amounts(table: Mapping[str, Field]) -> dict[str, Any]:
    found: dict[str, Any] = {key: _counts(table[key]) for key in ("vfs", "devices") if key in table}
    if "cpus" in table:
        found["millicpus"] = found["limit_millicpus"] = _cpus(table["cpus"])
    if "memory" in table:
        found["memory_bytes"] = table["memory"].parsed(parse_bytes)
    if "hugepages" in table:
        found["hugepages"] = read_hugepages(table["hugepages"])
    return found


def overlay(request: Request, document: Field) -> Request:
    """The request, with each key of the document in place of its own."""
    for key, field in document.entries().items():
        if field.value is None and fold(key) in ("cpus", "memory"):
            raise field.error("has no value", "give one, or remove the key")
        if names_host(key):
            raise not_portable(key, field)
    table = document.table(KEYS)
    if "version" in table:
        table["version"].check_version(VERSION)
    amounts = _read_amounts(table)
    if amounts and request.containers:
        raise document.error("amounts cannot be laid over a pod", "change them in the manifest")
    changes = {**amounts, **read_settings(table)}
    for key in changes.keys() & {"options", "spec"}:
        changes[key] = {**getattr(request, key), **changes[key]}
    for key in NAMES.keys() & table.keys():
        changes[key.replace("-", "_")] = table[key].parsed(NAMES[key])
    if "count" in table:
        changes["copies"] = table["count"].integer(1, MAX_COUNT)
    request = request._replace(**changes)
    if request.copies:
        _check_count(request, table.get("count", document))
    check_settings(request, document)
    if request.millicpus % 1000 and request.tuning:
        raise document.error(
            f"{request.tuning[0]} needs exclusive CPUs", "ask for a whole number of CPUs"
        )
    if request.name in request.near_workloads:
        raise table.get("near", document).error("it cannot be near itself", "name another workload")
    if request.is_guest and request.millicpus:  # without CPUs, flags may yet complete it
        try:
            flavor_of(request)
        except BadInput as error:
            raise table.get("spec", document).error(error.message, error.hint) from None
    return request if request.containers else request.classified()


def is_manifest(document: Field) -> bool:
    keys = {fold(key): field for key, field in document.entries().items()}
    if "spec" in keys and isinstance(keys["spec"].value, dict):
        return not all(":" in key for key in keys["spec"].value)
    return bool(keys.keys() & {"kind", "apiversion", "containers"})


def name_of(document: Field) -> str:
    """For a workload that gives none: its file's."""
    stem = document.source.name.rpartition("/")[2].rpartition(".")[0]
    return re.sub(r"[^A-Za-z0-9_.@-]+", "-", stem).strip("_.@-")[:128] or "workload"
