"""Keeps the node's NodeResourceTopology up to date."""

import time

from numapin.integrations.kubernetes import nrt
from numapin.integrations.kubernetes.api_server import publish
from numapin.integrations.kubernetes.kubeconfig import read_kubeconfig
from numapin.lifecycle.exports import live_state
from numapin.model.errors import NumapinError
from numapin.service.state import DaemonState

SETTLE_SECONDS = 1  # a claim is several writes
RETRY_SECONDS = 10


def run(state: DaemonState) -> None:
    """An unchanged object is sent again at each reconcile's period, in case it was deleted."""
    sent, sent_at = None, 0.0
    while path := state.config.kubernetes.kubeconfig:
        state.changed.clear()
        try:
            topology = nrt.topology(live_state(state.view()))
            stale = time.monotonic() - sent_at > state.config.service.reconcile_seconds / 2
            if (path, topology) != sent or stale:
                publish(read_kubeconfig(path), topology)  # read anew: certificates rotate
                sent, sent_at = (path, topology), time.monotonic()
            state.report_link("nrt", None)
            state.changed.wait()
        except (NumapinError, OSError) as error:
            state.report_link("nrt", getattr(error, "sentence", str(error)))
            sent = None
            time.sleep(RETRY_SECONDS)
        time.sleep(SETTLE_SECONDS)
    state.links.pop("nrt", None)
