"""Notices threads that are moved to another node during a window, even if they are moved back."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from numapin.host import procfs
from numapin.host.tree import LIVE
from numapin.model.idset import IdSet
from numapin.model.machine import Machine

LEAST_PAUSE_SECONDS = 0.2
PAUSES_PER_LOOK = 20  # so that looking at many threads takes a twentieth of a CPU at most


@contextmanager
def watching_masks(machine: Machine, masks: Mapping[int, IdSet]) -> Iterator[set[int]]:
    """Gives the threads whose mask gained a node. It is complete once the block has ended."""
    moved, done, nodes = set[int](), threading.Event(), machine.nodes_of
    confined = {mask for mask in set(masks.values()) if nodes(mask) != nodes(machine.cpus)}
    watched = {thread: mask for thread, mask in masks.items() if mask in confined}

    def look() -> None:
        for thread, before in watched.items():
            now = procfs.affinity(thread, LIVE)
            if now != before and not nodes(now) <= nodes(before):
                moved.add(thread)

    def keep_looking() -> None:
        taken = 0.0
        while not done.wait(max(LEAST_PAUSE_SECONDS, PAUSES_PER_LOOK * taken)):
            began = time.thread_time()
            look()
            taken = time.thread_time() - began

    looker = threading.Thread(target=keep_looking, daemon=True)
    looker.start()
    try:
        yield moved
    finally:
        done.set()
        looker.join()
    look()
