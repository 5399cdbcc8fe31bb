"""The commands, for a program. It needs no daemon, and shares the ledger with one."""

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, cast

from numapin.api import shapes
from numapin.enforce.live import LiveHost
from numapin.host.links import link_states
from numapin.inputs.documents import Field, Source
from numapin.inputs.machine_json import machine_json
from numapin.inputs.request import overlay
from numapin.lifecycle import orders, placing, preview, releasing
from numapin.lifecycle.session import Session, open_session
from numapin.lifecycle.site import Site
from numapin.lifecycle.view import View
from numapin.model.errors import BadInput, HostCannot
from numapin.model.names import parse_name, parse_unit
from numapin.model.quantity import parse_seconds
from numapin.model.request import Request
from numapin.model.results import Changes, Event, Json
from numapin.reports import changes, placements_json

LOG = logging.getLogger("numapin")


def _field(name: str, value: object) -> Field:
    """As JSON would give it, so that any mapping or sequence reads like a file's."""

    def plain(other: Any) -> object:
        return dict(other) if isinstance(other, Mapping) else list(other)

    try:
        return Field(json.loads(json.dumps(value, default=plain)), Source(name))
    except (TypeError, ValueError) as error:
        raise BadInput(f"{name}: {error}", "use text, numbers, lists and dictionaries") from None


def _name(name: str) -> str:
    return _field("name", name).parsed(parse_name)


def _tell(event: Event) -> None:
    LOG.log(logging.WARNING if event.kind == "warning" else logging.INFO, "%s", event.line)


class Agent:
    """numapin on this host. The arguments stand for --config and --state-dir."""

    def __init__(self, *, config: str | None = None, state_dir: str | None = None) -> None:
        self._places = config, state_dir

    @contextmanager
    def _view(self) -> Iterator[View]:
        """Each call has its own connections, so an agent can be shared by threads and forks."""
        site = Site(LiveHost(), *self._places)
        try:
            yield View(site, site.read_config())
        except OSError as error:
            raise HostCannot.of(error) from error
        finally:
            site.host.disconnect()

    @contextmanager
    def _session(self) -> Iterator[Session]:
        with self._view() as view, open_session(view.site, view.config, _tell) as session:
            yield session

    def _obey(self, order: orders.Order, dry_run: bool) -> Changes:
        if dry_run:
            with self._view() as view:
                return order.plan(view)
        with self._session() as session:
            return order.carry_out(session)

    def topology(self) -> shapes.Topology:
        with self._view() as view:
            found = machine_json(view.machine, link_states(view.host, view.machine))
        return cast(shapes.Topology, found)

    def plan(self, *requests: shapes.Request) -> shapes.Plan:
        """Each goes on top of those before it. A refusal is an answer, whose `admit` is false."""
        asked = [overlay(Request("workload"), _field("request", one)) for one in requests]
        with self._view() as view:
            return cast(shapes.Plan, placements_json.plan(preview.plan(view, asked)))

    def place(
        self,
        name: str,
        request: shapes.Request,
        *,
        pid: int | None = None,
        unit: str | None = None,
        cgroup: str | None = None,
    ) -> shapes.Placed:
        """With no target, it places this process."""
        asked = overlay(Request(_name(name)), _field("request", request))._replace(name=name)
        if sum(target is not None for target in (pid, unit, cgroup)) > 1:
            raise BadInput("more than one target", "give one of pid, unit and cgroup")
        with self._session() as session:
            if unit is not None:
                placed = placing.place_unit(session, asked, _field("unit", unit).parsed(parse_unit))
            elif cgroup is not None:
                placed = placing.place_cgroup(session, asked, _field("cgroup", cgroup).text())
            else:
                own = os.getpid() if pid is None else _field("pid", pid).integer(1)
                placed = placing.place_pid(session, asked, own)
        return cast(shapes.Placed, placements_json.placed(placed))

    @contextmanager
    def claim(
        self,
        name: str,
        request: shapes.Request,
        *,
        pid: int | None = None,
        unit: str | None = None,
        cgroup: str | None = None,
    ) -> Iterator[shapes.Placed]:
        """Places for as long as the block lasts. What was placed already stays placed."""
        was_placed = name in {one["name"] for one in self.status()["workloads"] if one["cgroup"]}
        placed, owner = self.place(name, request, pid=pid, unit=unit, cgroup=cgroup), os.getpid()
        try:
            yield placed
        finally:
            if not was_placed and os.getpid() == owner:  # and not a child that it has forked
                self.release(name)

    def release(self, name: str) -> shapes.Released:
        with self._session() as session:
            released = releasing.release(session, _name(name))
        return cast(shapes.Released, placements_json.released(released))

    def update(
        self, name: str, request: shapes.Request | None = None, *, dry_run: bool = False
    ) -> shapes.Changed:
        """Changes the keys that the request names. With none, a declared unit follows its file."""
        edit = None if request is None else partial(overlay, document=_field("request", request))
        result = self._obey(orders.update(_name(name), edit), dry_run)
        return cast(shapes.Changed, changes.one_json(result))

    def move(self, name: str, *, to: int | None = None, dry_run: bool = False) -> shapes.Changed:
        node = None if to is None else _field("to", to).integer()
        result = self._obey(orders.move(_name(name), node), dry_run)
        return cast(shapes.Changed, changes.one_json(result))

    def drain(self, node: int, *, undo: bool = False, dry_run: bool = False) -> shapes.Moves:
        result = self._obey(orders.drain(_field("node", node).integer(), undo), dry_run)
        return cast(shapes.Moves, changes.many_json(result))

    def rebalance(
        self, request: shapes.Request | None = None, *, dry_run: bool = False
    ) -> shapes.Moves:
        order = orders.mend()
        if request is not None:
            edit = partial(overlay, document=_field("request", request))
            order = orders.make_room(edit(Request("workload")), edit)
        return cast(shapes.Moves, changes.many_json(self._obey(order, dry_run)))

    def status(self, name: str | None = None) -> shapes.Status:
        with self._view() as view:
            return cast(shapes.Status, placements_json.status(preview.overview(view, name)))

    def verify(self, name: str | None = None, *, seconds: float = 10) -> shapes.Verification:
        """It returns when the window ends. A failed check is an answer, and no error."""
        from numapin.reports.verification import as_json
        from numapin.verify.claims import verify
        from numapin.verify.probes import Probes

        window = _field("seconds", seconds).parsed(parse_seconds)
        with self._view() as view, closing(Probes()) as probes:
            found: Json = as_json(verify(view, name, window, probes, lambda _, s: time.sleep(s)))
        return cast(shapes.Verification, found)
