"""topology, plan and allocatable: they only read."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from numapin.cli import arguments, output
from numapin.host.sysfs import read_machine
from numapin.lifecycle import preview
from numapin.lifecycle.view import View
from numapin.model.errors import BadInput
from numapin.model.placement import Refusal
from numapin.model.quantity import format_bytes, parse_bytes, parse_millicpus
from numapin.model.request import Request
from numapin.model.results import Json
from numapin.plan import reservation
from numapin.plan.inventory import Inventory, with_overrides
from numapin.reports import placements_json, placements_text
from numapin.reports.layout import wrapped

RESERVATION_FLAGS = (
    ("formula", "tke (the default) or tke-legacy"),
    ("pods", "how many workloads to reserve memory for (110)"),
    ("reserved-cpu", "in place of the formula's CPU"),
    ("reserved-memory", "in place of the formula's memory"),
    ("system-cpu", "CPU to reserve on top"),
    ("system-memory", "memory to reserve on top"),
    ("eviction", "memory to keep free, as a size or a percentage (100Mi)"),
)


def topology_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)


def topology(args: Namespace) -> int:
    from numapin.host.links import link_states
    from numapin.inputs.machine_json import machine_json
    from numapin.reports.topology import text

    tree, config = arguments.tree_and_config(args)
    machine = with_overrides(read_machine(tree), config)
    states = link_states(args.host, machine) if args.snapshot is None else {}
    output.show(args.json, machine_json(machine, states), text(machine, states))
    return 0


def plan_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    arguments.add_request(parser)
    parser.epilog = "With no request, plans the declared and the placed workloads."


def _known_requests(args: Namespace, view: View) -> list[Request]:
    from numapin.plan.together import after_their_anchors, hardest_first

    is_live = args.snapshot is None
    requests = {claim.name: claim.request for claim in view.claims()} if is_live else {}
    for entry in view.declared if is_live or args.config else ():
        if entry.request is None:
            raise entry.error or BadInput(entry.path)
        requests[entry.request.name] = entry.request
    if not requests:
        raise BadInput(
            "nothing to plan", "give a request, such as --cpus 2 --memory 1Gi, or -f FILE"
        )
    return after_their_anchors(hardest_first(requests.values()))


def plan(args: Namespace) -> int:
    given = arguments.requests(args) if arguments.has_request(args) else []
    tree, config = arguments.tree_and_config(args)
    view = View(arguments.site(args), config)
    requests = given or _known_requests(args, view)
    if args.snapshot is None:
        found = preview.plan(view, requests)
    else:
        found = preview.plan_on_snapshot(tree, config, requests)
    output.show(args.json, placements_json.plan(found), placements_text.plan(found))
    return int(any(isinstance(outcome.answer, Refusal) for outcome in found.outcomes))


def allocatable_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    parser.add_argument("--cpus", metavar="N", help="the capacity, in place of the machine's")
    parser.add_argument("--memory", metavar="SIZE", help="the capacity, in place of the machine's")
    for flag, help_text in RESERVATION_FLAGS:
        parser.add_argument(f"--{flag}", metavar="VALUE", help=help_text)


def _allocatable_text(view: Json) -> Iterator[str]:
    yield f"{'':<12}{'cpu':>10}{'memory':>10}"
    for row in ("capacity", "reserved", "eviction", "allocatable"):
        cpu = f"{view[row]['millicpus'] / 1000:g}" if "millicpus" in view[row] else ""
        yield f"{row:<12}{cpu:>10}{format_bytes(view[row]['memory_bytes']):>10}"
    if view["reserved_cpus"]:
        yield from wrapped("reserved CPUs: ", view["reserved_cpus"])


def allocatable(args: Namespace) -> int:
    from numapin.inputs.config import read_reservation

    tree, config = arguments.tree_and_config(args)
    given = {flag: getattr(args, flag.replace("-", "_")) for flag, _ in RESERVATION_FLAGS}
    rules = read_reservation(arguments.flags(given), config.reservation)
    inventory = Inventory(read_machine(tree), config._replace(reservation=rules))
    millicpus, memory = inventory.budget.capacity
    if args.cpus is not None:
        millicpus = arguments.parsed("--cpus", args.cpus, parse_millicpus)
    elif config.reserved_cpus and rules.millicpus is None:
        rules = rules._replace(millicpus=len(inventory.reserved) * 1000, system_millicpus=0)
    if args.memory is not None:
        memory = arguments.parsed("--memory", args.memory, parse_bytes)
    result = reservation.allocatable(reservation.Quantities(millicpus, memory), rules)
    view = {
        "capacity": result.capacity._asdict(),
        "reserved": result.reserved._asdict(),
        "eviction": {"memory_bytes": result.eviction_bytes},
        "allocatable": result.allocatable._asdict(),
        "reserved_cpus": str(inventory.reserved) if args.cpus is None else None,
    }
    output.show(args.json, view, _allocatable_text(view))
    return 0
