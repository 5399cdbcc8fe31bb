"""A host as a scheduler sees it: enough to plan on it from elsewhere."""

from collections.abc import Mapping
from typing import NamedTuple

from numapin.model.config import Config
from numapin.model.machine import Machine
from numapin.model.placement import Holding
from numapin.model.request import NOTHING


class HostState(NamedTuple):
    name: str
    machine: Machine
    config: Config
    holdings: tuple[Holding, ...] = ()
    groups: Mapping[str, tuple[str, ...]] = NOTHING  # the workloads here, by affinity group
    error: str = ""  # why its holdings could not be read
