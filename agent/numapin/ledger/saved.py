"""Host-wide values to restore. They mean nothing after a boot, so they live under /run."""

import json
from typing import Any

from numapin.ledger.files import write_whole


class Saved:
    def __init__(self, run_dir: str) -> None:
        self._path = f"{run_dir}/saved.json"
        self._values: dict[str, Any] = {"version": 1}
        try:
            with open(self._path, encoding="utf-8") as file:
                self._values = dict(json.load(file))
        except (FileNotFoundError, ValueError, TypeError):
            pass

    def get(self, section: str) -> dict[str, Any]:
        return dict(self._values.get(section, {}))

    def put(self, section: str, values: dict[str, Any]) -> None:
        if values != self.get(section):
            self._values[section] = values
            write_whole(self._path, json.dumps(self._values))
