"""What each of a process's mappings is: its data, or the code of its programs and libraries."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from numapin.host import procfs
from numapin.host.tree import Tree

# The C library's and Java's own tables, which every process that uses them shares.
RUNTIME_FILES = ("/etc/ld.so.cache", "/usr/lib/locale/", "/usr/share/locale/", "/usr/lib/jvm/")
GCONV = "/gconv/"
LINE = r"(?m)^([0-9a-f]{1,16})-([0-9a-f]{1,16}) (\S{4}) ([0-9a-f]+) \S+ (\d{1,20}) *(.*)$"
# The first snapshots have no maps. There, a file is taken for code if it is smaller than this.
LARGEST_CODE_BYTES = 32 << 20


class Area(NamedTuple):
    mapping: procfs.Mapping
    is_code: bool
    end: int = 0
    inode: int = 0  # these two are of its file, if it has one
    offset: int = 0


def without_names(maps: str) -> str:
    """For a snapshot: the text of /proc/PID/maps, with no more of each path than is read here."""

    def scrubbed(line: re.Match[str]) -> str:
        kept = next((one for one in (*RUNTIME_FILES, GCONV) if one in line[6]), "")
        return line[0].removesuffix(line[6]) + (kept if _is_runtime(line[6]) else "")

    return re.sub(LINE, scrubbed, maps)


def _is_runtime(path: str) -> bool:
    return path.startswith(RUNTIME_FILES) or GCONV in path


def read_areas(pid: int, tree: Tree) -> list[Area] | None:
    """None where they cannot be read.

    A program or library is a file that is mapped twice over, privately: to be executed, and as
    its variables. What has no file and is not anonymous is the kernel's, such as the vDSO.
    """
    if (mappings := procfs.mappings(pid, tree)) is None:
        return None
    lines = {int(one[0], 16): one for one in re.findall(LINE, tree.read(f"proc/{pid}/maps") or "")}
    executed = {inode for _, _, rights, _, inode, _ in lines.values() if rights == "r-xp"}
    with_variables = {one[4] for one in lines.values() if one[2] in ("rw-p", "r--p")}
    code, areas = executed & with_variables | {"0"}, []
    for mapping in mappings:
        is_file = mapping.kind == "file"
        if line := lines.get(mapping.start):
            _, end, _, offset, inode, path = line
            is_code = is_file and (inode in code or _is_runtime(path))
            areas.append(Area(mapping, is_code, int(end, 16), int(inode), int(offset, 16)))
        else:
            is_small = sum(mapping.bytes_by_node.values()) < LARGEST_CODE_BYTES
            areas.append(Area(mapping, is_file and is_small))
    return areas


def data_by_node(pids: Iterable[int], tree: Tree, kinds: Collection[str]) -> Counter[int]:
    """The bytes that these processes map, less code, with each one's part of what it shares."""
    sizes = Counter[int]()
    for area in (one for pid in pids for one in read_areas(pid, tree) or () if not one.is_code):
        if (mapping := area.mapping).kind in kinds:
            sizes.update({n: size // mapping.sharers for n, size in mapping.bytes_by_node.items()})
    return sizes
