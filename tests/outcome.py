"""What a command did."""

import json
from dataclasses import dataclass


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def first(self):
        return self.json["workloads"][0]
