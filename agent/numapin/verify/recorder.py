"""A tree that keeps what is read through it, which makes a snapshot hold just what is needed."""

import io
import json
import posixpath
import re
import tarfile
from typing import BinaryIO

from numapin.host.areas import without_names
from numapin.host.device_use import DEVICE_FILES
from numapin.host.sysfs import PCI
from numapin.host.tree import SNAPSHOT_VERSION, Tree
from numapin.integrations.kubernetes import kubelet
from numapin.integrations.oci import docker

BOOT_PARAMETERS = ("isolcpus=", "nohz_full=", "irqaffinity=")


def _scrubbed(path: str, text: str) -> str:
    """Without what is private: file names, kernel arguments, and most of a status or a config."""
    if path == "proc/cmdline":
        return " ".join(word for word in text.split() if word.startswith(BOOT_PARAMETERS))
    if kubelet.is_config(path):
        return "\n".join(f"{key}: {value}" for key, value in kubelet.settings_in(text).items())
    if key := docker.SETTINGS.get(posixpath.basename(path)):
        return json.dumps({key: docker.setting_in(path, text)})
    if path.endswith("/status"):
        return "\n".join(re.findall(r"(?m)^(?:Cpus_allowed_list|RssAnon):.*", text))
    if path.endswith("/maps"):
        return without_names(text)
    if path.endswith("/numa_maps"):
        return re.sub(r"file=(/dev/shm/|/memfd:|/SYSV|/dev/zero|/)\S*", r"file=\1", text)
    return text


class Recorder:
    def __init__(self, tree: Tree) -> None:
        self._tree, self.name = tree, tree.name
        self._files: dict[str, str | None] = {"numapin-snapshot": str(SNAPSHOT_VERSION)}
        self._links: dict[str, str] = {}
        self._listed: set[str] = set()
        self._folders: set[str] = set()

    def read(self, path: str) -> str | None:
        if path not in self._files:
            text = self._tree.read(path)
            self._files[path] = None if text is None else _scrubbed(path, text)
        return self._files[path]

    def add(self, path: str, text: str) -> None:
        self._files[path] = text

    def names(self, path: str) -> list[str]:
        names = self._tree.names(path)
        self._listed.update(f"{path}/{name}" for name in names)
        return names

    def folders(self, path: str) -> list[str]:
        names = self._tree.folders(path)
        self._folders.update(f"{path}/{name}" for name in names)
        return names

    def target(self, path: str) -> str | None:
        target = self._tree.target(path)
        if target and path.startswith("proc/") and not target.startswith(DEVICE_FILES):
            return None
        if target:
            self._links[path] = target
        return target

    def _resolved(self, path: str) -> str:
        """What was read through a device's link belongs where that leads."""
        if (found := re.match(rf"({PCI}/[^/]+)(/.*)", path)) and (
            target := self._links.get(found[1])
        ):
            return posixpath.normpath(f"{PCI}/{target}{found[2]}")
        return path

    def save(self, file: BinaryIO) -> None:
        known = {*self._files, *self._links, *self._folders}
        parents = {
            path[: slash.start()]
            for path in known | self._listed
            for slash in re.finditer("/", path)
        }
        files = {path: text for path, text in self._files.items() if text is not None}
        files |= dict.fromkeys(self._listed - known - parents, "")
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            for path in sorted({*files, *self._links, *self._folders}):
                member, data = (
                    tarfile.TarInfo(self._resolved(path)),
                    f"{files.get(path, '')}\n".encode(),
                )
                if path in self._links:
                    member.type, member.linkname = tarfile.SYMTYPE, self._links[path]
                elif path in files:
                    member.size = len(data)
                else:
                    member.type, member.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(member, io.BytesIO(data))
