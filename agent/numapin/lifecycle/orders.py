"""The changes that an operator can ask for. A dry run and a real one follow the same plan."""

from collections.abc import Callable
from typing import NamedTuple

from numapin.lifecycle import changing, moving, updating
from numapin.lifecycle.session import Session
from numapin.lifecycle.view import View
from numapin.model.request import Request
from numapin.model.results import Changes


class Order(NamedTuple):
    plan: Callable[[View], Changes]
    verb: str = "moved"
    name: str = ""  # of the one workload that it is for

    def carry_out(self, session: Session) -> Changes:
        return changing.change(session, *self)


def update(name: str, edit: updating.Edit | None) -> Order:
    return Order(lambda view: updating.update(view, name, edit), "updated", name)


def move(name: str, to: int | None) -> Order:
    return Order(lambda view: moving.move(view, name, to), name=name)


def drain(node: int, undo: bool) -> Order:
    return Order(lambda view: (moving.undrain if undo else moving.drain)(view, node))


def mend() -> Order:
    return Order(moving.mend)


def make_room(request: Request, edit: updating.Edit) -> Order:
    return Order(lambda view: moving.make_room(view, request, edit), name=request.name)
