"""A file for each claim, from which a damaged ledger is rebuilt."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from numapin.ledger.codec import decode
from numapin.ledger.files import drafted, read_file, remove_file
from numapin.model.claim import Claim


class Copies:
    def __init__(self, folder: str, durable: bool) -> None:
        self.folder, self._durable = folder, durable

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name}.json"

    def names(self) -> list[str]:
        try:
            return sorted(name[:-5] for name in os.listdir(self.folder) if name.endswith(".json"))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    def changed_at(self) -> int:
        try:
            return os.stat(self.folder).st_mtime_ns
        except OSError:
            return 0

    def get(self, name: str) -> Claim | None:
        """None for one that is damaged, too."""
        try:
            return decode(read_file(self._path(name)) or "")
        except ValueError:
            return None

    @contextmanager
    def changing(self, name: str, text: str | None) -> Iterator[None]:
        """The copy changes if the block succeeds. On a full disk the block is never run."""
        path = self._path(name)
        if text is None:
            yield
            remove_file(path)
        elif text == read_file(path):
            yield
        else:
            with drafted(path, text, self._durable):
                yield

    def match(self, texts: Mapping[str, str]) -> None:
        for name in {*texts, *self.names()}:
            with self.changing(name, texts.get(name)):
                pass


def public_copies(run_dir: str) -> Copies:
    """Of every claim, until the next boot. Users other than root read these."""
    return Copies(f"{run_dir}/claims", durable=False)


def durable_copies(state_dir: str) -> Copies:
    """Of the grants that outlast a boot."""
    return Copies(f"{state_dir}/kept", durable=True)
