"""What each route of the API does. openapi.json describes them."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from numapin.host.callers import caller
from numapin.host.links import link_states
from numapin.host.tree import LIVE
from numapin.inputs.documents import Field
from numapin.inputs.machine_json import machine_json
from numapin.inputs.request import overlay
from numapin.integrations.request_files import requests_in
from numapin.ledger import history
from numapin.lifecycle import orders, placing, preview, releasing
from numapin.lifecycle.session import Session
from numapin.model.errors import Refused
from numapin.model.names import parse_name, parse_unit
from numapin.model.quantity import parse_seconds
from numapin.model.request import Request
from numapin.model.results import Changes, Json
from numapin.reports import changes, placements_json
from numapin.reports import history as history_report
from numapin.service.state import DaemonState

MAX_PLANNED = 100
MAX_WINDOW_SECONDS = 300


class Call(NamedTuple):
    state: DaemonState
    name: str | None  # from the path
    body: Field
    pid: int = 0  # the caller's, on a privileged route

    @contextmanager
    def opened(self, afresh: bool) -> Iterator[Session]:
        with self.state.opened(afresh) as session:
            session.by = caller(session.host.tree, self.pid)
            yield session


class Route(NamedTuple):
    handle: Callable[[Call], Json | bytes]
    privileged: bool = False


def _topology(call: Call) -> Json:
    view = call.state.view()
    return machine_json(view.machine, link_states(view.host, view.machine))


def _plan(call: Call) -> Json:
    requests = requests_in([call.body])
    if not 0 < sum(request.copies or 1 for request in requests) <= MAX_PLANNED:
        raise call.body.error(f"give from 1 to {MAX_PLANNED} requests")
    return placements_json.plan(preview.plan(call.state.view(), requests))


def _status(call: Call) -> Json:
    return placements_json.status(preview.overview(call.state.view(), call.name))


def _name(call: Call) -> str:
    return call.body._replace(value=call.name).parsed(parse_name)


def _claim(call: Call) -> Json:
    table = call.body.table(("request", "pid", "unit", "cgroup"))
    requests = requests_in([table.pop("request")]) if "request" in table else []
    if len(requests) != 1 or len(table) != 1:
        raise call.body.error("give one request, and one of pid, unit and cgroup")
    request = requests[0]._replace(name=_name(call))
    with call.opened(request.is_tied or bool(request.containers)) as session:
        if "pid" in table:
            placed = placing.place_pid(session, request, table["pid"].integer(1))
        elif "unit" in table:
            placed = placing.place_unit(session, request, table["unit"].parsed(parse_unit))
        else:
            placed = placing.place_cgroup(session, request, table["cgroup"].text())
    return placements_json.placed(placed)


def _release(call: Call) -> Json:
    with call.opened(False) as session:
        return placements_json.released(releasing.release(session, _name(call)))


def _obey(call: Call, order: orders.Order, table: Mapping[str, Field]) -> Changes:
    if "dry-run" in table and table["dry-run"].flag():
        return order.plan(call.state.view())
    with call.opened(True) as session:
        return order.carry_out(session)


def _update(call: Call) -> Json:
    table = call.body.table(("request", "dry-run"))
    edit = partial(overlay, document=table["request"]) if "request" in table else None
    return changes.one_json(_obey(call, orders.update(_name(call), edit), table))


def _move(call: Call) -> Json:
    table = call.body.table(("to", "dry-run"))
    to = table["to"].integer() if "to" in table else None
    return changes.one_json(_obey(call, orders.move(_name(call), to), table))


def _drain(call: Call, undo: bool = False) -> Json:
    order = orders.drain(call.body._replace(value=call.name).integer(), undo)
    return changes.many_json(_obey(call, order, call.body.table(["dry-run"])))


def _rebalance(call: Call) -> Json:
    table, order = call.body.table(("request", "dry-run")), orders.mend()
    if "request" in table:
        edit = partial(overlay, document=table["request"])
        order = orders.make_room(edit(Request("workload")), edit)
    return changes.many_json(_obey(call, order, table))


def _events(call: Call) -> Json:
    entries = history.read(LIVE, call.state.site.folders.state_dir, call.name)
    return {"events": list(map(history_report.as_json, entries))}


def _verify(call: Call) -> Json:
    from numapin.reports.verification import as_json
    from numapin.verify.claims import verify
    from numapin.verify.probes import Probes

    state, table = call.state, call.body.table(("name", "for"))
    seconds = table["for"].parsed(parse_seconds) if "for" in table else 10
    if seconds > MAX_WINDOW_SECONDS:
        raise table["for"].error("too long", f"the limit is {MAX_WINDOW_SECONDS}s")
    name = table["name"].text() if "name" in table else None
    if not state.verifying.acquire(blocking=False):  # each one may hold a compiler in memory
        raise Refused("another verification is under way", "try again when it has ended")
    try:
        with closing(Probes()) as probes:
            return as_json(verify(state.view(), name, seconds, probes, lambda _, s: time.sleep(s)))
    finally:
        state.verifying.release()


def _configz(call: Call) -> Json:
    from numapin.inputs.config import config_view

    return {"config": config_view(call.state.config), "error": call.state.config_error}


def _healthz(call: Call) -> Json:
    return {"ok": call.state.failure is None, "error": call.state.failure}


def metrics(call: Call) -> bytes:
    from numapin.service.metrics import exposition

    return exposition(call.state)


def _openapi(call: Call) -> Json:
    import json

    with open(os.path.join(os.path.dirname(__file__), "openapi.json"), encoding="utf-8") as file:
        return dict(json.load(file))


PUBLIC = {("GET", "/metrics"): Route(metrics), ("GET", "/healthz"): Route(_healthz)}
ROUTES = {
    **PUBLIC,
    ("GET", "/configz"): Route(_configz),
    ("GET", "/openapi.json"): Route(_openapi),
    ("GET", "/v1/topology"): Route(_topology),
    ("POST", "/v1/plan"): Route(_plan),
    ("GET", "/v1/workloads"): Route(_status),
    ("GET", "/v1/workloads/{name}"): Route(_status),
    ("PUT", "/v1/workloads/{name}"): Route(_claim, privileged=True),
    ("DELETE", "/v1/workloads/{name}"): Route(_release, privileged=True),
    ("PATCH", "/v1/workloads/{name}"): Route(_update, privileged=True),
    ("POST", "/v1/workloads/{name}/move"): Route(_move, privileged=True),
    ("PUT", "/v1/nodes/{name}/drain"): Route(_drain, privileged=True),
    ("DELETE", "/v1/nodes/{name}/drain"): Route(partial(_drain, undo=True), privileged=True),
    ("POST", "/v1/rebalance"): Route(_rebalance, privileged=True),
    ("GET", "/v1/events"): Route(_events),
    ("GET", "/v1/workloads/{name}/events"): Route(_events),
    ("POST", "/v1/verify"): Route(_verify, privileged=True),
}
