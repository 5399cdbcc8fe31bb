"""Reads cgroup v2. A cgroup is named by its path in /proc/PID/cgroup."""

from collections.abc import Iterator

from numapin.host.tree import LiveTree, Tree
from numapin.model.idset import IdSet

ROOT = "sys/fs/cgroup"
CONTAINED = r"/(libpod|docker|crio|cri-containerd|lxc)(/|\.payload|-[0-9a-f]+\.scope)"


def read(cgroup: str, file: str, tree: Tree) -> str | None:
    return tree.read(f"{ROOT}{cgroup.rstrip('/')}/{file}")


def ids(cgroup: str, file: str, tree: Tree) -> IdSet:
    return IdSet.parse(read(cgroup, file, tree) or "")


def _is_number(word: str) -> bool:
    return word.isdecimal() and len(word) <= 20


def keyed(cgroup: str, file: str, tree: Tree) -> dict[str, int]:
    pairs = (line.split() for line in (read(cgroup, file, tree) or "").splitlines())
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and _is_number(pair[1])}


def ancestors(cgroup: str) -> list[str]:
    """From the top down, without the root and without the cgroup itself."""
    parts = cgroup.split("/")
    return ["/".join(parts[:end]) for end in range(2, len(parts))]


def inside(cgroup: str, outer: str) -> bool:
    return f"{cgroup}/".startswith(f"{outer.rstrip('/')}/")


def effective(cgroup: str, kind: str, tree: Tree) -> IdSet:
    """ "cpus" or "mems" in force. Without a cpuset of its own, a cgroup has its parent's."""
    for level in reversed(["/", *ancestors(cgroup), cgroup]):
        if (text := read(level, f"cpuset.{kind}.effective", tree)) is not None:
            return IdSet.parse(text)
    return IdSet()


def children(cgroup: str, tree: Tree) -> list[str]:
    base = cgroup.rstrip("/")
    return [f"{base}/{name}" for name in sorted(tree.folders(ROOT + base))]


def walk(cgroup: str, tree: Tree, skip: tuple[str, ...] = ()) -> Iterator[str]:
    pending = [cgroup]
    while pending:
        if (current := pending.pop()) not in skip:
            yield current
            pending += reversed(children(current, tree))


def members(cgroup: str, file: str, tree: Tree) -> list[int]:
    """Its own processes. One outside our PID namespace is listed as 0, and left out."""
    return [
        int(pid)
        for pid in (read(cgroup, file, tree) or "").split()
        if _is_number(pid) and pid != "0"
    ]


def pids(cgroup: str, tree: Tree) -> list[int]:
    return sorted({pid for one in walk(cgroup, tree) for pid in members(one, "cgroup.procs", tree)})


def populated(cgroup: str, tree: Tree) -> bool:
    return bool(keyed(cgroup, "cgroup.events", tree).get("populated"))


def id_of(cgroup: str, tree: LiveTree) -> int:
    """The kernel's id, which a later cgroup of the same path does not share. 0 when gone."""
    return tree.inode(ROOT + cgroup)


def of_pid(pid: int | str, tree: Tree) -> str | None:
    lines = (tree.read(f"proc/{pid}/cgroup") or "").splitlines()
    return next((line[3:] for line in lines if line.startswith("0::")), None)


def has_remote_partitions(tree: Tree) -> bool:
    """This file came in Linux 6.8, a release after remote partitions, and shows on the root."""
    return read("/", "cpuset.cpus.isolated", tree) is not None


def beside(cgroup: str, tree: Tree) -> list[str]:
    """Its siblings and those of its ancestors. Every other cgroup lies inside one of them."""
    line = [*ancestors(cgroup), cgroup]
    return [one for level in ("/", *line[:-1]) for one in children(level, tree) if one not in line]


def pinned_to(cgroup: str, cpus: IdSet, tree: Tree) -> list[str]:
    """Those beside it whose own list has some of these CPUs, which can undo its partition."""
    return [one for one in beside(cgroup, tree) if ids(one, "cpuset.cpus", tree) & cpus]


def sharing(cgroup: str, cpus: IdSet, tree: Tree) -> list[str]:
    """Those beside it that may use some of these CPUs."""
    others = (one for one in beside(cgroup, tree) if effective(one, "cpus", tree) & cpus)
    return [one for one in others if read(one, "cgroup.type", tree) is not None]  # or it has gone
