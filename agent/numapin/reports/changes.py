"""Updates and moves, as JSON and for the terminal."""

from collections.abc import Iterator

from numapin.model.quantity import counted, format_bytes
from numapin.model.results import Change, Changes, Json
from numapin.reports import placements_json
from numapin.reports.layout import field, wrapped


def _change_json(change: Change) -> Json:
    return placements_json.claim(change.new) | {
        "changed": change.changes,
        "moves_from": placements_json.placement(change.old.placement),
        "moving_bytes": change.moving_bytes,
        "stayed_behind_bytes": dict(change.stayed_behind),
    }


def one_json(result: Changes) -> Json:
    """Of an update or a move."""
    return _change_json(result.made[0]) | {"dry_run": not result.is_done}


def many_json(result: Changes) -> Json:
    """Of a drain or a rebalance."""
    return {
        "changed": bool(result.made) or result.drain_changes,
        "dry_run": not result.is_done,
        "moves": list(map(_change_json, result.made)),
        "stays": [stay._asdict() for stay in result.stays],
        "drained_nodes": str(result.drained),
        "fits": list(map(placements_json.placement, result.fits)),
        "optimal": result.proven,
    }


def _change_text(change: Change, verb: str, is_done: bool) -> Iterator[str]:
    old, new = change.old.placement, change.new.placement
    if not change.changes:
        yield f"{new.name}: unchanged"
        yield from field("has", new.in_short)
        return
    yield f"{new.name}: {verb if is_done else f'would be {verb}'}"
    if old.in_short != new.in_short:
        yield from field("from", old.in_short)
    yield from field("to", new.in_short)
    if change.moving_bytes:
        yield from field(
            "pages", f"{format_bytes(change.moving_bytes)} to {new.mems.named('node')}"
        )
    for warning in (*new.notes, *change.new.warnings):
        yield from field("warning", warning)


def text(result: Changes, verb: str) -> Iterator[str]:
    for change in result.made:
        yield from _change_text(change, verb, result.is_done)
    for name, reason in result.stays:
        yield f"{name}: stays"
        yield from field("reason", reason)


def drain_text(result: Changes, node: int) -> Iterator[str]:
    yield from text(result, "moved")
    state = "drained" if node in result.drained else "open to new grants"
    left = f", and {counted(len(result.stays), 'workload')} left on it" if result.stays else ""
    verb = "is" if result.is_done or not result.drain_changes else "would be"
    unchanged = "" if result.made or result.drain_changes else " (unchanged)"
    yield f"node {node} {verb} {state}{left}{unchanged}"


def rebalance_text(result: Changes) -> Iterator[str]:
    yield from text(result, "moved")
    when = "would then fit" if result.made and not result.is_done else "fits"
    for placement in result.fits:
        yield from wrapped(f"{placement.name} {when}: ", placement.in_short)
    if not result.proven:
        yield "the search was cut short, so fewer moves might do"
    if not (result.made or result.stays):
        yield "nothing needs to move"
