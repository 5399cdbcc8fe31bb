"""Reads hosts one at a time: from exports, snapshots, and folders of either."""

import os
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from io import BufferedReader
from typing import Any

from numapin.host.sysfs import read_machine
from numapin.host.tree import Tree, open_snapshot
from numapin.inputs.documents import decode, parse_json
from numapin.inputs.host_state import IN_SNAPSHOT, read_state
from numapin.model.config import Config
from numapin.model.errors import BadInput
from numapin.model.hosts import HostState
from numapin.plan.planner import Planner

MAX_EXPORT_BYTES = 64 << 20


def _parsed(text: str, source: str) -> Any:
    try:
        return parse_json(text)
    except BadInput as error:
        raise BadInput(f"{source}: {error.message}", "export it again") from None


def snapshot_state(tree: Tree, config: Config) -> HostState:
    """Only numapin's own snapshots know the host's name, config and claims."""
    if (text := tree.read(IN_SNAPSHOT)) is not None:
        return read_state(_parsed(text, tree.name), tree.name)
    stem = re.sub(r"\.(tar(\.\w+)?|t[gbx]z2?)$", "", os.path.basename(os.path.abspath(tree.name)))
    name = re.sub(r"[^a-z0-9_.-]+", "-", stem.lower()).strip("_.-")[:128] or "host"
    planner = Planner(read_machine(tree), config)
    return HostState(name, planner.machine, config, (planner.hugepages_of_others(),))


def _export(data: bytes, source: str) -> HostState:
    if len(data) > MAX_EXPORT_BYTES:
        raise BadInput(f"{source}: too large for an export", "the limit is 64Mi")
    view = _parsed(decode(data, source), source)
    return read_state(view.get("state", {}) if isinstance(view, dict) else {}, source)


def _is_json(file: BufferedReader) -> bool:
    return file.peek(1).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def _in_file(path: str, config: Config) -> Iterator[tuple[str, HostState]]:
    with open(path, "rb") as file:
        if path.lower().endswith(".jsonl"):
            lines = iter(lambda: file.readline(MAX_EXPORT_BYTES + 1), b"")
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield f"{path}:{number}", _export(line, f"{path}:{number}")
        elif _is_json(file):
            yield path, _export(file.read(MAX_EXPORT_BYTES + 1), path)
        else:
            yield path, snapshot_state(open_snapshot(path), config)


def _is_stray(path: str) -> bool:
    """What is named like a host's file is one, however damaged it is."""
    if os.path.isdir(path) or re.search(r"\.(tar|t[gbx]z|json)", os.path.basename(path).lower()):
        return False
    with open(path, "rb") as file:
        return not _is_json(file) and not tarfile.is_tarfile(path)


def _in_path(
    path: str, config: Config, remark: Callable[[str], None], top: bool
) -> Iterator[tuple[str, HostState]]:
    try:
        if not top and _is_stray(path):
            remark(f"passed over {path}, which is neither an export nor a snapshot")
        elif not os.path.isdir(path):
            yield from _in_file(path, config)
        elif not top or os.path.isdir(f"{path}/sys"):
            yield path, snapshot_state(open_snapshot(path), config)
        else:
            for name in sorted(name for name in os.listdir(path) if name[0] != "."):
                yield from _in_path(os.path.join(path, name), config, remark, top=False)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}", "check the path and its permissions") from None


def read_hosts(
    paths: Sequence[str], config: Config, remark: Callable[[str], None] = lambda _: None
) -> Iterator[HostState]:
    """`config` is for snapshots that carry none."""
    first: dict[str, str] = {}
    for source, host in (
        pair for path in paths for pair in _in_path(path, config, remark, top=True)
    ):
        if host.name in first:
            raise BadInput(
                f"{source}: host {host.name} is also in {first[host.name]}",
                "keep the newer one, or set host.name in each host's config",
            )
        first[host.name] = source
        yield host
    if not first:
        raise BadInput(
            f"{', '.join(paths)}: no host in here", "save each one's numapin export there"
        )
