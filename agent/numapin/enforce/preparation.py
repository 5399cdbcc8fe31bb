"""Sets what `prepare` wants of the host, and puts back whatever it wants no more.

Each original is recorded durably before its first change, so this may be killed and run again.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from numapin.enforce import pci
from numapin.host.seam import Host
from numapin.ledger.files import read_file, remove_file, write_whole
from numapin.ledger.records import plain, typed
from numapin.model.errors import HostCannot, WriteFailed
from numapin.model.request import NOTHING

VERSION = 1
GRUB = "etc/default/grub.d/numapin.cfg"
UNITS = "etc/systemd/system"


class Wanted(NamedTuple):
    files: Mapping[str, str] = NOTHING  # of the host's configuration, with their texts
    values: Mapping[str, str] = NOTHING  # by file of /proc or /sys
    modules: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()  # those that the boot loader's file gives the kernel


class Prepared(NamedTuple):
    files: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # that were made for them
    originals: Mapping[str, str] = NOTHING
    modules: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()  # all that it has ever given, to tell them from another's


def read_prepared(state_dir: str) -> Prepared:
    path = f"{state_dir}/prepared.json"
    try:
        data = json.loads(read_file(path) or "{}")
        if data.get("version", VERSION) > VERSION:
            raise HostCannot(f"{path} was written by a later numapin", "upgrade numapin")
        return typed(Prepared, data)
    except (ValueError, TypeError, AttributeError):
        raise HostCannot(f"{path} is damaged", "remove it, and the files that it lists") from None


def _save(state_dir: str, record: Prepared) -> None:
    path = f"{state_dir}/prepared.json"
    if record == Prepared():
        remove_file(path)
    elif record != read_prepared(state_dir):
        write_whole(
            path, json.dumps({"version": VERSION, **plain(record)}), durable=True, public=True
        )


def _joined(*lists: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word for words in lists for word in words))


def _with_originals(host: Host, record: Prepared, wanted: Wanted) -> Prepared:
    tree = host.tree
    folders = (path.rpartition("/")[0] for path in wanted.files)
    return Prepared(
        _joined(record.files, wanted.files),
        _joined(record.folders, [folder for folder in folders if not tree.inode(folder)]),
        {**{path: tree.read(path) or "" for path in wanted.values}, **record.originals},
        _joined(record.modules, [name for name in wanted.modules if not is_loaded(host, name)]),
        _joined(record.arguments, wanted.arguments),
    )


def is_loaded(host: Host, driver: str) -> bool:
    return bool(host.tree.names(f"sys/bus/pci/drivers/{driver}"))


def _mount_units(files: Collection[str]) -> list[str]:
    return [path.rpartition("/")[2] for path in files if path.endswith(".mount")]


def _set_files(host: Host, record: Prepared, wanted: Wanted) -> None:
    """What follows a file is done each time, in case the last run was killed between the two."""
    for unit in _mount_units(set(record.files) - wanted.files.keys()):
        host.run("systemctl", "stop", unit)
    for path in record.files:
        text = wanted.files.get(path)
        if host.tree.read(path) != (text and text.strip()):
            host.put_file(path, text)
    for folder in (one for one in record.folders if not host.tree.names(one)):
        with suppress(WriteFailed):
            host.remove_folder(folder)
    if host.systemd and _mount_units(record.files):
        host.systemd.reload()
    for unit in _mount_units(wanted.files):
        host.run("systemctl", "start", unit)
    if GRUB in record.files:
        host.run("update-grub")


def _set_values(host: Host, values: Mapping[str, str]) -> None:
    for path, value in values.items():
        if host.tree.read(path) not in (None, value):
            host.write(path, value)
            if path.endswith("/sriov_numvfs"):
                pci.await_udev(host)


def converge(host: Host, state_dir: str, wanted: Wanted, in_use: Collection[str]) -> None:
    """A value that is `in_use` is not put back yet."""
    _save(state_dir, record := _with_originals(host, read_prepared(state_dir), wanted))
    kept = {
        path: was
        for path, was in record.originals.items()
        if path in wanted.values or path in in_use
    }
    _set_values(
        host, {**{p: was for p, was in record.originals.items() if p not in kept}, **wanted.values}
    )
    for name in _joined(record.modules, wanted.modules):
        host.run("modprobe", *(() if name in wanted.modules else ("-r",)), name)
    _set_files(host, record, wanted)
    booted_with = (host.tree.read("proc/cmdline") or "").split()
    left = Prepared(
        tuple(wanted.files),
        tuple(folder for folder in record.folders if host.tree.inode(folder)),
        kept,
        tuple(name for name in record.modules if name in wanted.modules),
        tuple(word for word in record.arguments if word in (*wanted.arguments, *booted_with)),
    )
    _save(state_dir, left)
