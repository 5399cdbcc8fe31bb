"""Continuous verification."""

import time
from contextlib import closing

from numapin.integrations.systemd.notify import log
from numapin.model.errors import NumapinError
from numapin.service.state import DaemonState
from numapin.usecases.session import Event
from numapin.usecases.verify import verify
from numapin.verify.probes import Probes


def run(state: DaemonState) -> None:
    """A thread's body. The probes stay compiled for as long as the config asks for windows."""
    with closing(Probes()) as probes:
        said: dict[str, str] = {}
        while every := state.config.service.verify_every_seconds:
            began, config = time.monotonic(), state.config
            seconds = min(config.service.verify_seconds, every)
            try:
                view = verify(state.site, config, None, seconds, probes, lambda _, s: time.sleep(s))
            except (NumapinError, OSError) as error:
                view = {"workloads": [], "probe_error": str(error), "dropped_events": 0}
            state.verdicts, state.verified_at = view, time.time()
            now = {"": view["probe_error"] or ""}
            for workload in view["workloads"]:
                failed = (
                    check["name"] for check in workload["checks"] if check["verdict"] == "failed"
                )
                now[workload["name"]] = ", ".join(failed)
            for name, fault in now.items():
                if fault and fault != said.get(name):
                    log(
                        Event(
                            "failed",
                            name,
                            f"verification failed: {fault}" if name else f"probes: {fault}",
                        )
                    )
            said = now
            state.reloaded.wait(max(every - (time.monotonic() - began), 0))
            state.reloaded.clear()
    state.verdicts = None
