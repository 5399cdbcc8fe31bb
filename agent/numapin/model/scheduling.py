"""A thread's scheduling policy, written as "fifo:50"."""

import re
from typing import NamedTuple

from numapin.model.errors import BadInput, quoted

POLICIES = {"other": 0, "fifo": 1, "rr": 2, "batch": 3, "idle": 5}  # the kernel's numbers
HIGHEST = 98  # which leaves one priority above it for the kernel's own threads


class Scheduling(NamedTuple):
    policy: int = 0
    priority: int = 0

    @property
    def is_real_time(self) -> bool:
        return self.policy in (POLICIES["fifo"], POLICIES["rr"])

    @property
    def word(self) -> str:
        return next(
            (word for word, number in POLICIES.items() if number == self.policy), "deadline"
        )

    def __str__(self) -> str:
        return f"{self.word}:{self.priority}" if self.is_real_time else self.word


def parse_scheduling(text: str) -> Scheduling:
    found = re.fullmatch(r"(?:sched_)?([a-z]+)(?:\s*[: ]\s*([0-9]{1,3}))?", text.strip().lower())
    if found and found[1] in POLICIES:
        wanted = Scheduling(POLICIES[found[1]], int(found[2] or 0))
        if 1 <= wanted.priority <= HIGHEST if wanted.is_real_time else not wanted.priority:
            return wanted
    raise BadInput(
        f"{quoted(text)} is not a scheduling policy",
        f"write fifo:N or rr:N with N from 1 to {HIGHEST}, or other, batch or idle",
    )
