"""A copy of each claim under /run: the ledger's backup, and what other users may read."""

import os
from contextlib import suppress

from numapin.ledger.codec import decode
from numapin.ledger.files import write_whole
from numapin.model.claim import Claim


class Mirror:
    def __init__(self, run_dir: str) -> None:
        self.folder = f"{run_dir}/claims"

    def names(self) -> list[str]:
        try:
            return sorted(name[:-5] for name in os.listdir(self.folder) if name.endswith(".json"))
        except FileNotFoundError:
            return []

    def get(self, name: str) -> Claim | None:
        try:
            with open(f"{self.folder}/{name}.json", encoding="utf-8") as file:
                return decode(file.read())
        except (FileNotFoundError, ValueError):
            return None

    def claims(self) -> list[Claim]:
        return [claim for name in self.names() if (claim := self.get(name))]

    def put(self, name: str, text: str) -> None:
        write_whole(f"{self.folder}/{name}.json", text)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{name}.json")
