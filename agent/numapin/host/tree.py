"""Files under a root: the live host, a snapshot folder, or an archive held in memory."""

import os
import posixpath
from typing import Protocol

from numapin.model.errors import BadInput, quoted

SNAPSHOT_VERSION = 1
MAX_FILE_BYTES = 64 << 20  # numa_maps of a process with many mappings
MAX_ARCHIVE_BYTES = 1 << 30
MAX_ARCHIVE_MEMBERS = 1_000_000
UNREADABLE = (EOFError, OSError, ValueError, RecursionError)


class Tree(Protocol):
    """Paths are relative to the root. What is missing or unreadable is None, or empty."""

    name: str

    def read(self, path: str) -> str | None: ...
    def names(self, path: str) -> list[str]: ...
    def folders(self, path: str) -> list[str]: ...
    def target(self, path: str) -> str | None: ...


class LiveTree(Tree, Protocol):
    """A running host's, which has more than a snapshot keeps."""

    def inode(self, path: str) -> int:
        """0 for what is missing."""

    def attribute(self, path: str, name: str) -> str | None: ...


def link(tree: Tree, path: str) -> str | None:
    """The last part of a symbolic link's target."""
    target = tree.target(path)
    return None if target is None else target.rstrip("/").rpartition("/")[2]


class Folder:
    def __init__(self, root: str) -> None:
        self.name = root
        self._root = root.rstrip("/") + "/"

    def read(self, path: str) -> str | None:
        try:
            file = os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        try:
            chunk = os.read(file, 4096)
            data = bytearray(chunk)
            # sysfs gives a whole value at once. procfs and cgroupfs may stop short at any record.
            more = len(data) >= 4095 or path.startswith(("proc/", "sys/fs/"))
            while more and chunk and len(data) < MAX_FILE_BYTES:
                chunk = os.read(file, 65536)
                data += chunk
        except OSError:
            return None
        finally:
            os.close(file)
        return data.decode(errors="replace").strip("\0\n\r ")

    def read_bytes(self, path: str) -> bytes:
        """The first page of a file that is no text. Raises OSError."""
        file = os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(file, 4096)
        finally:
            os.close(file)

    def names(self, path: str) -> list[str]:
        try:
            return os.listdir(self._root + path)
        except OSError:
            return []

    def folders(self, path: str) -> list[str]:
        try:
            with os.scandir(self._root + path) as entries:
                return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        except OSError:
            return []

    def target(self, path: str) -> str | None:
        try:
            return os.readlink(self._root + path)
        except OSError:
            return None

    def inode(self, path: str) -> int:
        try:
            return os.stat(self._root + path).st_ino
        except OSError:
            return 0

    def attribute(self, path: str, name: str) -> str | None:
        try:
            return os.getxattr(self._root + path, name).decode(errors="replace")
        except OSError:
            return None


class Archive:
    """Never unpacked, so it can neither write outside a folder nor fill a disk."""

    def __init__(self, path: str) -> None:
        import lzma
        import tarfile
        import zlib

        self.name = path
        self._files: dict[str, bytes] = {}
        self._links: dict[str, str] = {}
        self._folders: dict[str, set[str]] = {}
        too_large = BadInput(
            f"{path}: too large for a snapshot", "the limits are 1Gi unpacked and a million files"
        )

        class Member(tarfile.TarInfo):
            def _proc_member(self, archive: tarfile.TarFile) -> object:
                """tarfile's hook for subclasses. It goes on to read a long name whole."""
                if not 0 <= self.size <= (MAX_ARCHIVE_BYTES if self.isreg() else 1 << 16):
                    raise too_large
                return super()._proc_member(archive)  # type: ignore[misc]

        try:
            with tarfile.open(path, tarinfo=Member) as archive:
                unpacked = 0
                for count, member in enumerate(archive):
                    unpacked += member.size  # a sparse file is larger than its place in the archive
                    end = max(member.offset_data + member.size, unpacked)
                    if count > MAX_ARCHIVE_MEMBERS or end > MAX_ARCHIVE_BYTES:
                        raise too_large
                    name = _normal(member.name)
                    if member.issym():
                        self._links[name] = member.linkname
                    elif member.islnk():
                        self._files[name] = self._files.get(_normal(member.linkname), b"")
                    elif member.isreg() and (file := archive.extractfile(member)):
                        self._files[name] = file.read(MAX_FILE_BYTES)
                    self._list_in_parents(name)
        except (tarfile.TarError, zlib.error, lzma.LZMAError, *UNREADABLE) as error:
            cause = getattr(error, "strerror", None) or "not a whole tar archive"
            raise BadInput(
                f"{path}: {cause}", "give a folder that holds sys/, or a tar archive of one"
            ) from error
        roots = [name[:-11] for name in self._folders if name.endswith("/sys/devices")]
        self._root = min(roots, key=len, default="/")

    def _list_in_parents(self, name: str) -> None:
        while name != "/":
            name, child = posixpath.split(name)
            known = name in self._folders
            self._folders.setdefault(name, set()).add(child)
            if known:
                break

    def _resolve(self, path: str) -> str:
        done, left, hops = "/", (self._root + path).split("/")[::-1], 0
        while left and hops < 40:
            done = _normal(f"{done}/{left.pop()}")
            if (target := self._links.get(done)) is not None:
                hops += 1
                done = self._root if target.startswith("/") else posixpath.dirname(done)
                left += target.split("/")[::-1]
        return done

    def read(self, path: str) -> str | None:
        data = self._files.get(self._resolve(path))
        return None if data is None else data.decode(errors="replace").strip("\0\n\r ")

    def names(self, path: str) -> list[str]:
        return list(self._folders.get(self._resolve(path), ()))

    def folders(self, path: str) -> list[str]:
        at = self._resolve(path)
        return [name for name in self._folders.get(at, ()) if f"{at}/{name}" in self._folders]

    def target(self, path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        return self._links.get(f"{self._resolve(folder)}/{name}")


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


LIVE = Folder("/")


def open_snapshot(path: str) -> Tree:
    tree = _folder(path) if os.path.isdir(path) else Archive(path)
    if (version := tree.read("numapin-snapshot")) not in (None, str(SNAPSHOT_VERSION)):
        raise BadInput(f"{path}: a snapshot of version {quoted(version)}", "upgrade numapin")
    return tree


def _folder(path: str) -> Folder:
    if os.path.isdir(f"{path}/sys"):
        return Folder(path)
    inside = [name for name in Folder(path).names("") if os.path.isdir(f"{path}/{name}/sys")]
    if len(inside) != 1:
        raise BadInput(f"{path}: no sys/ in this folder", "give the folder that holds sys/")
    return Folder(f"{path}/{inside[0]}")
