"""Where the config and the state are."""

import os
import sys
from typing import NamedTuple

from numapin.model.config import Config

CONFIG = "/etc/numapin/config.toml"
STATE_DIR = "/var/lib/numapin"
RUN_DIR = "/run/numapin"


def program() -> list[str]:
    """How another process can start this same numapin."""
    path = os.path.abspath(sys.argv[0])
    return [sys.executable, "-m", "numapin"] if path.endswith(".py") else [path]


class Site(NamedTuple):
    """None is the default place."""

    config_file: str | None = None
    state: str | None = None

    @property
    def config_path(self) -> str:
        return self.config_file or CONFIG

    @property
    def workloads_dir(self) -> str:
        return os.path.join(os.path.dirname(os.path.abspath(self.config_path)), "workloads.d")

    @property
    def state_dir(self) -> str:
        return self.state or STATE_DIR

    @property
    def run_dir(self) -> str:
        return RUN_DIR if os.path.abspath(self.state_dir) == STATE_DIR else f"{self.state}/run"

    def read_config(self) -> Config:
        if not self.config_file and not os.path.lexists(CONFIG):
            return Config()
        from numapin.inputs.config import read_config

        return read_config(self.config_path)
