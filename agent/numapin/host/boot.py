"""The kernel's command line, and what else tunes a host as it boots."""

import re

from numapin.host.tree import Tree
from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet

# Those of tuned's profiles that set what `prepare` sets, by the start of their names.
RIVAL_PROFILES = ("cpu-partitioning", "realtime", "network-latency", "openshift-node-performance")


def command_line(tree: Tree) -> list[str] | None:
    text = tree.read("proc/cmdline")
    return None if text is None else text.partition(" -- ")[0].split()


def key_of(argument: str) -> str:
    return argument.partition("=")[0].replace("-", "_")


def without_managed_irqs(arguments: list[str]) -> IdSet:
    """sysfs does not show these."""
    for value in (word.partition("=")[2] for word in arguments if key_of(word) == "isolcpus"):
        if found := re.fullmatch(r"(?:[a-z_]+,)*managed_irq,(?:[a-z_]+,)*(.*)", value):
            try:
                return IdSet.parse(found[1])
            except BadInput:
                break
    return EMPTY


def rival_tuned_profile(tree: Tree) -> str:
    """The active one, if it tunes the same things. Empty if there is none."""
    profile = tree.read("etc/tuned/active_profile") or ""
    has_arguments = re.search(
        r'(?m)^TUNED_BOOT_CMDLINE="[^"]', tree.read("etc/tuned/bootcmdline") or ""
    )
    is_rival = any(name.startswith(RIVAL_PROFILES) for name in profile.split())
    return profile if is_rival or has_arguments else ""
