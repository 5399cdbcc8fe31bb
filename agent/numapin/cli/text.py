"""Placements and refusals for the terminal, written from their JSON."""

from collections.abc import Iterator

from numapin.cli.output import wrapped
from numapin.model.idset import IdSet
from numapin.model.quantity import format_bytes, format_millicpus
from numapin.reports.views import Json

NODES_SHOWN = 8


def field(label: str, text: str) -> Iterator[str]:
    return wrapped(f"  {label:<10}", text)


def _cpus(view: Json) -> str:
    quota = view["quota_millicpus"]
    limit = f", at most {format_millicpus(quota)}" if quota else ""
    return f"{view['cpus']} ({'exclusive' if view['exclusive'] else 'shared'}{limit})"


def placement(view: Json) -> Iterator[str]:
    yield from field("cpus", _cpus(view))
    yield from field("mems", view["mems"])
    for page in sorted({grant["page_bytes"] for grant in view["memory"]}):
        grants = (grant for grant in view["memory"] if grant["page_bytes"] == page)
        sizes = ", ".join(f"{format_bytes(g['size_bytes'])} on node {g['node']}" for g in grants)
        yield from field(f"{format_bytes(page)} pages" if page else "memory", sizes)
    if view["devices"]:
        yield from field("devices", " ".join(view["devices"]))
    for part in view.get("containers", ()):
        yield from field("container", f"{part['name']}: {_cpus(part)}")
    for index, cell in enumerate(view.get("cells", ())):
        cpus = [",".join(str(pin["cpu"]) for pin in cell["pins"])]
        cpus += [f"{cell['shared_cpus']} (shared)"] * bool(cell["shared_cpus"])
        where = f"on node {cell['node']}, CPUs {' and '.join(filter(None, cpus))}"
        yield from field(f"cell {index}", f"vCPUs {cell['vcpus']} {where}")
    if "emulator_cpus" in view:
        yield from field("emulator", view["emulator_cpus"])
    for warning in view["warnings"]:
        yield from field("warning", warning)


def refusal_details(view: Json) -> Iterator[str]:
    nodes = list(dict.fromkeys(shortage["node"] for shortage in view["shortages"]))
    for node in sorted(nodes[:NODES_SHOWN]):
        label = f"node {node}"
        for shortage in (one for one in view["shortages"] if one["node"] == node):
            holders = shortage["held_by"]
            more = f" and {len(holders) - 6} more" if len(holders) > 6 else ""
            held = f"; held by {', '.join(holders[:6])}{more}" if holders else ""
            yield from field(label, f"lacks {shortage['missing_text']}{held}")
            label = ""
    if len(nodes) > NODES_SHOWN:
        yield from field(
            "", f"{len(nodes) - NODES_SHOWN} other nodes lack no less; --json lists them"
        )
    for index, suggestion in enumerate(view["suggestions"]):
        yield from field("or" if index else "to fit", suggestion)


def _pools(view: Json) -> Iterator[str]:
    return wrapped(
        "shared CPUs: ", f"{view['shared_cpus'] or 'none'} (reserved: {view['reserved_cpus']})"
    )


def plan(view: Json) -> Iterator[str]:
    for workload in view["workloads"]:
        if not workload["admit"]:
            yield f"{workload['name']}: refused"
            yield from field("reason", workload["reason"])
            yield from refusal_details(workload)
            continue
        yield f"{workload['name']}: fits, {'' if workload['preferred'] else 'not '}preferred"
        yield from placement(workload)
        yield from field("qos", f"{workload['qos']}: {workload['qos_reason']}")
        if now := workload.get("moves_from"):
            yield from field(
                "moves", f"from CPUs {now['cpus']}, mems {now['mems']}, when next placed"
            )
    yield from _pools(view)


def claim(view: Json) -> Iterator[str]:
    yield f"{view['name']}: {view['state']}" + (
        " (unchanged)" if view.get("changed") is False else ""
    )
    if view["reason"]:
        yield from field("reason", view["reason"])
    if view["cgroup"] or view["unit"]:
        yield from field("in", view["cgroup"] or view["unit"])
    yield from placement(view)
    if view["unmovable_irqs"]:
        yield from field(
            "irqs", f"tied to its CPUs by the kernel: {IdSet.of(view['unmovable_irqs'])}"
        )


def status(view: Json) -> Iterator[str]:
    for workload in view["workloads"]:
        yield from claim(workload)
    if not view["workloads"]:
        yield "nothing is placed"
    yield from _pools(view)
