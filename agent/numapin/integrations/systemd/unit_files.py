"""What a service's own files pin it to. systemd itself shows those merged with our settings."""

import re
from collections.abc import Iterable
from contextlib import suppress

from numapin.host.tree import Tree
from numapin.integrations.systemd.generator import DROP_IN
from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet

RUNTIME_PROPERTIES = "/run/systemd/system.control/"
SETTING = r"(?m)^\s*(CPUAffinity|AllowedCPUs|NUMAMask|AllowedMemoryNodes|NUMAPolicy)[ \t]*=(.*)"
WITH_MASK = ("bind", "preferred", "interleave")


def _common(first: IdSet, second: IdSet) -> IdSet:
    """Where a mask and a cpuset have nothing in common, the cpuset wins."""
    return (first & second) or second or first


def own_pins(tree: Tree, files: Iterable[str], with_cpuset: bool) -> tuple[IdSet, IdSet]:
    """Its CPUs and its memory nodes, each empty where it names none."""
    lists, policy = dict[str, IdSet](), ""
    for path in files:
        if path.startswith(RUNTIME_PROPERTIES) or path.endswith(f"/{DROP_IN}"):
            continue
        text = (tree.read(path.lstrip("/")) or "").replace("\\\n", " ")
        for key, written in re.findall(SETTING, text):
            value = written.replace('"', "").strip()
            if key == "NUMAPolicy":
                policy = value
            elif value in ("", "all", "numa"):
                lists[key] = EMPTY
            else:
                with suppress(BadInput):  # systemd passes over such a line too
                    lists[key] = lists.get(key, EMPTY) | IdSet.parse(value)
    if not with_cpuset:
        lists = {key: ids for key, ids in lists.items() if not key.startswith("Allowed")}
    mask = lists.get("NUMAMask", EMPTY) if policy in WITH_MASK else EMPTY
    return (
        _common(lists.get("CPUAffinity", EMPTY), lists.get("AllowedCPUs", EMPTY)),
        _common(mask, lists.get("AllowedMemoryNodes", EMPTY)),
    )
