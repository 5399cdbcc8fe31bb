"""Continuous verification."""

import time
from contextlib import closing

from numapin.integrations.systemd.notify import log
from numapin.model.errors import NumapinError
from numapin.model.results import Event
from numapin.service.state import DaemonState
from numapin.verify.check import Verification
from numapin.verify.claims import verify
from numapin.verify.probes import Probes


def _complaints(found: Verification) -> list[Event]:
    events = [Event("failed", "", f"probes: {found.probe_error}")] if found.probe_error else []
    for result in found.results:
        if failed := ", ".join(result.named("failed")):
            events.append(Event("failed", result.subject.name, f"verification failed: {failed}"))
    return events


def run(state: DaemonState) -> None:
    """A thread's body. The probes stay compiled for as long as the config asks for windows."""
    with closing(Probes()) as probes:
        said: list[Event] = []
        while every := state.config.service.verify_every_seconds:
            began, seconds = time.monotonic(), min(state.config.service.verify_seconds, every)
            try:
                found = verify(state.view(), None, seconds, probes, lambda _, s: time.sleep(s))
            except (NumapinError, OSError) as error:
                found = Verification((), probe_error=str(error))
            state.verdicts, state.verified_at = found, time.time()
            complaints = _complaints(found)
            for event in (event for event in complaints if event not in said):
                log(event)
            said = complaints
            state.reloaded.wait(max(every - (time.monotonic() - began), 0))
            state.reloaded.clear()
    state.verdicts = None
