"""The choice of a host, and why each other one lost."""

from collections.abc import Iterator

from numapin.inputs.host_state import generation
from numapin.integrations.openstack.provider_tree import allocations_json, uuid_of
from numapin.model.quantity import counted
from numapin.model.results import Json
from numapin.plan.scheduler import Choice, Schedule, Weighed
from numapin.reports import placements_json, placements_text
from numapin.reports.layout import field, wrapped

HOSTS_SHOWN = 10


def _chosen(choice: Choice) -> Json:
    host, allocation = choice.tree.host, choice.tree.allocation_for(choice.placement)
    return {
        "host": host.name,
        "generation": generation(host),
        "allocations": allocations_json(allocation),
        "providers": {uuid_of(name): name for name in allocation},
        "placement": placements_json.placement(choice.as_it_runs),
    }


def _weigher(found: Schedule) -> str:
    return found.request.strategy or "pack"


def as_json(found: Schedule) -> Json:
    candidates, *filters = (
        {
            "name": step,
            "given": given,
            "left": given - len(out),
            "out": [{"host": one.host, "reason": one.reason} for one in out],
        }
        for step, given, out in found.steps()
    )
    return {
        "name": found.request.name,
        "candidates": candidates | {"query": found.query.text()},
        "filters": filters,
        "weigher": _weigher(found),
        "ranked": [one._asdict() for one in found.ranked],
        "chosen": _chosen(found.choice) if found.choice else None,
    }


def _first_few(lines: list[str]) -> Iterator[str]:
    for line in lines[:HOSTS_SHOWN]:
        yield from wrapped("    ", line)
    if len(lines) > HOSTS_SHOWN:
        yield f"    and {len(lines) - HOSTS_SHOWN} more; --json lists them"


def _weight(one: Weighed) -> str:
    return f"{one.host}: {one.fullness:.0%} full{'' if one.preferred else ', not preferred'}"


def text(found: Schedule) -> Iterator[str]:
    for step, given, out in found.steps():
        if out or step in ("candidates", "numa"):
            label = step if step == "candidates" else f"filter {step}"
            yield f"{label}: {given - len(out)} of {counted(given, 'host')} left"
            yield from _first_few([f"{one.host}: {one.reason}" for one in out])
    if not (choice := found.choice):
        yield f"{found.request.name}: no host fits"
        return
    yield f"weigher {_weigher(found)}:"
    yield from _first_few(list(map(_weight, found.ranked)))
    host = choice.tree.host
    yield f"{found.request.name}: on {host.name}, at generation {generation(host)}"
    for name, amounts in choice.tree.allocation_for(choice.placement).items():
        listed = ", ".join(f"{count} {resource}" for resource, count in amounts.items())
        yield from field("provider", f"{name}: {listed}")
    yield from placements_text.placement(choice.as_it_runs)
