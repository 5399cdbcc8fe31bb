"""A tree of files in memory: a str is a file, a dict a folder, and a callable gives either."""

import os
from typing import NamedTuple


class Symlink(NamedTuple):
    target: str  # from the root, unless it leads out of the tree


class Folder(dict):
    """A folder that has an inode of its own, and extended attributes."""

    inode, attributes = 1, None


def refuse(number):
    raise OSError(number, os.strerror(number))


class MemoryTree:
    name = "the simulated host"

    def __init__(self, root, scratch):
        """Paths inside `scratch` are real: the ledger, the config and containers' bundles."""
        self.root, self._scratch = root, str(scratch).lstrip("/")

    def find(self, path, follow=True):
        node, parts = self.root, [part for part in path.split("/") if part]
        for depth, part in enumerate(parts, 1):
            node = node.get(part) if isinstance(node, dict) else None
            node = node() if callable(node) else node
            if isinstance(node, Symlink) and (follow or depth < len(parts)):
                node = self.find(node.target)
        return node

    def put(self, path, value):
        *folders, name = path.split("/")
        node = self.root
        for folder in folders:
            node = node.setdefault(folder, {})
        node[name] = value

    def remove(self, path):
        folder, _, name = path.rpartition("/")
        del self.find(folder)[name]

    def read(self, path):
        node = self.find(path)
        return None if node is None or isinstance(node, dict) else str(node)

    def names(self, path):
        return list(node) if isinstance(node := self.find(path), dict) else []

    def folders(self, path):
        if not isinstance(node := self.find(path), dict):
            return []
        return [n for n, one in node.items() if isinstance(one() if callable(one) else one, dict)]

    def target(self, path):
        node = self.find(path, follow=False)
        return node.target if isinstance(node, Symlink) else None

    def inode(self, path):
        if path.startswith(self._scratch):
            return int(os.path.exists(f"/{path}"))
        return 0 if (node := self.find(path)) is None else getattr(node, "inode", 1)

    def attribute(self, path, name):
        return (getattr(self.find(path), "attributes", None) or {}).get(name)
