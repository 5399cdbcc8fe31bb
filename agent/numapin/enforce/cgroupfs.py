"""Writes a cgroup's settings: through systemd where it owns them, and otherwise directly."""

import errno
from collections.abc import Iterable, Mapping

from numapin.host import cgroups
from numapin.host.seam import UNIT_PROPERTIES, Host
from numapin.model.errors import WriteFailed


def write(host: Host, cgroup: str, file: str, value: object) -> None:
    host.write(f"{cgroups.ROOT}{cgroup.rstrip('/')}/{file}", value)


def write_if_there(host: Host, cgroup: str, file: str, value: object) -> None:
    """systemd may remove an emptied cgroup, or its controller, at any moment."""
    try:
        write(host, cgroup, file, value)
    except WriteFailed as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):
            raise


def through_systemd(unit: str | None, settings: Mapping[str, str]) -> dict[str, str]:
    return {file: value for file, value in settings.items() if unit and file in UNIT_PROPERTIES}


def current(host: Host, cgroup: str, unit: str | None, files: Iterable[str]) -> dict[str, str]:
    """As `configure` takes them."""
    found = {file: cgroups.read(cgroup, file, host.tree) or "" for file in files}
    if host.systemd and unit:
        found |= host.systemd.settings(unit, through_systemd(unit, found))
    return found


def _enable(host: Host, cgroup: str, controller: str) -> None:
    for level in ("/", *cgroups.ancestors(cgroup)):
        enabled = cgroups.read(level, "cgroup.subtree_control", host.tree) or ""
        if controller not in enabled.split():
            write(host, level, "cgroup.subtree_control", f"+{controller}")


def unset(host: Host, cgroup: str, file: str) -> None:
    default = "max" if file.endswith((".max", ".high")) else "100" if file == "cpu.weight" else ""
    try:
        write_if_there(host, cgroup, file, default)
    except WriteFailed as error:
        # Until Linux commit 272bd8183376, a populated cpuset cannot be emptied.
        if error.errno != errno.ENOSPC:
            raise


def configure(host: Host, cgroup: str, unit: str | None, settings: Mapping[str, str]) -> None:
    """An empty value unsets its file."""
    managed = through_systemd(unit, settings)
    if host.systemd and unit and managed:
        host.systemd.set(unit, managed)
    for file, value in settings.items():
        if not value:
            # Once no unit there wants a controller, systemd may leave its files as they were.
            unset(host, cgroup, file)
        elif file not in managed:
            _enable(host, cgroup, file.partition(".")[0])
            write_if_there(host, cgroup, file, value)
