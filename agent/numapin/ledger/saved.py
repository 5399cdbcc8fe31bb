"""Host-wide values to restore. They mean nothing after a boot, so they live under /run."""

import json
from typing import Any

from numapin.ledger.files import read_file, write_whole


class Saved:
    """Each section is one effect's, and only that effect knows what is in it."""

    def __init__(self, run_dir: str) -> None:
        self._path = f"{run_dir}/saved.json"
        try:
            self._values: dict[str, Any] = dict(json.loads(read_file(self._path) or ""))
        except (ValueError, TypeError):
            self._values = {"version": 1}

    def get(self, section: str) -> dict[str, Any]:
        return dict(self._values.get(section, {}))

    def put(self, section: str, values: dict[str, Any]) -> None:
        if values != self.get(section):
            changed = self._values | {section: dict(values)}
            write_whole(self._path, json.dumps(changed))
            self._values = changed
