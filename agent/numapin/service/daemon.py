"""The daemon's loop: react to events at once, and reconcile everything on a slow timer."""

import fcntl
import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module

from numapin.host import abilities
from numapin.integrations.systemd.generator import are_current, units_of
from numapin.integrations.systemd.notify import log, notify, watchdog_seconds
from numapin.ledger.copies import public_copies
from numapin.lifecycle.reconcile import reconcile, reconcile_one, steer_again
from numapin.lifecycle.session import Session, open_session
from numapin.lifecycle.site import CONFIG, Site
from numapin.model.config import Config
from numapin.model.errors import HostCannot, NumapinError, Refused
from numapin.model.results import Event
from numapin.service import root_socket
from numapin.service.api import Server
from numapin.service.hooks import answer_relay
from numapin.service.state import DaemonState
from numapin.service.wakeups import LinkEvents, Uevents
from numapin.service.watches import Watches

SETTLE_SECONDS = 0.3  # uevents come in bursts, and may precede what they announce
RETRY_SECONDS = 5
STUCK_SECONDS = 900  # moving a large workload's memory can hold the lock for minutes


class Daemon:
    def __init__(self, site: Site, config: Config) -> None:
        self.site, self.state = site, DaemonState(site, config)
        self.watches, self.uevents = Watches(site, self.state.changed.set), Uevents()
        self.links, self.steer_at = LinkEvents(), math.inf
        self.touched: set[str] = set()
        self.full_at = 0.0
        self.busy_since: float | None = None
        self.generated: dict[str, str | None] | None = None  # what we last reloaded systemd for
        self.metrics: Server | None = None
        self.threads: dict[str, threading.Thread] = {}  # each runs while the config asks for it

    def reload(self) -> None:
        try:
            self._configure(self.site.read_config())
            log(Event("reloaded", "", "reloaded"))
        except NumapinError as error:
            self.state.config_error = error.message
            log(Event("warning", "", f"the old config stays: {error.sentence}"))
        self._soon(0)

    def _configure(self, config: Config) -> None:
        state, address = self.state, config.service.metrics_address
        if not self.metrics or address != state.config.service.metrics_address:
            self._serve_metrics(address)
        state.config, state.config_error = config, None
        state.reloaded.set()
        for module, wanted in (
            ("sampling", config.service.verify_every_seconds),
            ("nri", config.kubernetes.nri),
            ("publishing", config.kubernetes.kubeconfig),
        ):
            if wanted and not (module in self.threads and self.threads[module].is_alive()):
                body = import_module(f"numapin.service.{module}").run
                self.threads[module] = threading.Thread(target=body, args=(state,), daemon=True)
                self.threads[module].start()

    def _serve_metrics(self, address: tuple[str, int] | None) -> None:
        """The old listener closes first, since the new address may overlap its own."""
        old, self.metrics = self.metrics, None
        if old:
            old.stop()
        try:
            self.metrics = Server(self.state, address) if address else None
        except HostCannot:
            if old and (old_address := self.state.config.service.metrics_address):
                self.metrics = Server(self.state, old_address)
            raise

    def _soon(self, seconds: float) -> None:
        self.full_at = min(self.full_at, time.monotonic() + seconds)

    def _regenerate_drop_ins(self, turn: Session) -> None:
        """systemd runs our generator only when it reloads."""
        host, wanted = turn.host, units_of(turn.declared_files)
        is_stale = wanted != self.generated and not are_current(host.tree, wanted)
        if host.systemd and self.site.config_path == CONFIG and is_stale:
            self.generated = wanted
            host.systemd.reload()

    def _in_session(self, work: Callable[[Session], None], thorough: bool) -> None:
        self.busy_since = time.monotonic()
        try:
            with open_session(self.site, self.state.config, log, thorough) as turn:
                work(turn)
        except (NumapinError, OSError) as error:
            if str(error) != self.state.failure:
                log(Event("warning", "", f"reconciling failed: {error}"))
            self.state.failure = str(error)
            self._soon(RETRY_SECONDS)
        self.busy_since = None

    def _everything(self, turn: Session) -> None:
        reconcile(turn)
        self.state.planner, self.state.failure = turn.planner, None
        self.state.changed.set()
        self.watches.follow_all()
        self._regenerate_drop_ins(turn)

    def _touched(self, turn: Session) -> None:
        self.state.lend_machine(turn)
        while self.touched:
            name = self.touched.pop()
            outcome = reconcile_one(turn, name)
            if outcome in ("stopping", "broken"):
                self._soon(1)
            elif outcome == "still broken":
                self.watches.rest(name, RETRY_SECONDS)
            self.watches.follow(name)

    def _steer(self, turn: Session) -> None:
        self.state.lend_machine(turn)
        steer_again(turn)

    def _feed_watchdog(self, seconds: float) -> None:
        while True:
            if self.busy_since is None or time.monotonic() - self.busy_since < STUCK_SECONDS:
                notify("WATCHDOG=1")
            time.sleep(seconds / 2)

    def run(self, more_sockets: Mapping[str, root_socket.Answer]) -> None:
        signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        self._configure(self.state.config)
        run_dir = self.site.folders.run_dir
        Server(self.state, f"{run_dir}/api.sock")
        root_socket.listen(f"{run_dir}/hook.sock", partial(answer_relay, self.state))
        for name, answer in more_sockets.items():
            root_socket.listen(f"{run_dir}/{name}", answer)
        if seconds := watchdog_seconds():
            threading.Thread(target=self._feed_watchdog, args=(seconds,), daemon=True).start()
        announce = True
        while True:
            if self.touched:
                self._in_session(self._touched, thorough=False)
            if time.monotonic() >= self.full_at:
                self.full_at = time.monotonic() + self.state.config.service.reconcile_seconds
                self._in_session(self._everything, thorough=True)
            if time.monotonic() >= self.steer_at:
                self.steer_at = math.inf
                self._in_session(self._steer, thorough=False)
            if announce:
                notify("READY=1")
                announce = False
            wait = max(min(self.full_at, self.steer_at) - time.monotonic(), 0)
            ready = select.select([signals, self.watches, self.uevents, self.links], [], [], wait)[
                0
            ]
            received = os.read(signals, 64) if signals in ready else b""
            if set(received) - {signal.SIGHUP}:
                return notify("STOPPING=1")
            if received:
                self.reload()
            if self.uevents in ready and self.uevents.hardware_changed():
                self.state.planner = None
                self._soon(SETTLE_SECONDS)
            if self.links in ready and self.links.device_changed():
                self.steer_at = min(self.steer_at, time.monotonic() + SETTLE_SECONDS)
            self.touched, everything = self.watches.read()
            if everything:
                self._soon(SETTLE_SECONDS)


def prepare(site: Site) -> Daemon:
    config, run_dir = site.read_config(), site.folders.run_dir
    abilities.require_enforcement(site.host)
    try:
        os.makedirs(public_copies(run_dir).folder, exist_ok=True)
        only_one = os.open(f"{run_dir}/daemon.lock", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(only_one, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Refused("numapin serve is running already", "see systemctl status numapin") from None
    except OSError as error:
        raise HostCannot(f"{run_dir}: {error.strerror}", "make it a writable folder") from error
    return Daemon(site, config)
