"""Where one ledger keeps its files."""

from typing import NamedTuple


class Folders(NamedTuple):
    state_dir: str  # on a disk
    run_dir: str  # emptied by a boot

    @property
    def ledger_file(self) -> str:
        return f"{self.state_dir}/ledger.sqlite"
