"""The drained nodes: an empty file for each, which a boot keeps and any user can see."""

from numapin.host.tree import Folder
from numapin.ledger.files import remove_file, sync_folder, write_whole
from numapin.model.idset import IdSet


def drained_nodes(state_dir: str) -> IdSet:
    names = Folder(state_dir).names("drained")
    return IdSet.of(int(name) for name in names if name.isdecimal() and len(name) < 5)


def set_drained(state_dir: str, nodes: IdSet) -> None:
    folder, before = f"{state_dir}/drained", drained_nodes(state_dir)
    for node in nodes - before:
        write_whole(f"{folder}/{node}", "", durable=True)
    for node in before - nodes:
        remove_file(f"{folder}/{node}")
    if nodes != before:
        sync_folder(folder)
        sync_folder(state_dir)
