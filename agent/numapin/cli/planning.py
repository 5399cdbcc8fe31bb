"""topology, plan and allocatable: they only read."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from numapin.cli import arguments, output, text
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE
from numapin.model.errors import BadInput
from numapin.model.quantity import format_bytes, parse_bytes, parse_millicpus
from numapin.model.request import Request
from numapin.plan import reservation
from numapin.plan.inventory import Inventory, with_overrides
from numapin.reports import views
from numapin.usecases import preview, survey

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
    from numapin.cli.picture import picture

    tree, config = arguments.host(args)
    machine = with_overrides(read_machine(tree), config)
    states = survey.link_states(machine) if tree is LIVE else {}
    output.show(views.topology(machine, states), args.json, picture)
    return 0


def plan_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    arguments.add_request(parser)
    parser.epilog = "With no request, plans the declared and the placed workloads anew."


def _known_requests(args: Namespace) -> list[Request]:
    from numapin.inputs.declared import read_declared
    from numapin.usecases.reserve import choosiest_first

    site, requests = arguments.site(args), {}
    if args.snapshot is None:
        requests = {claim.name: claim.request for claim in survey.standing_claims(site)}
    for entry in read_declared(site.workloads_dir) if args.config or args.snapshot is None else ():
        if entry.request is None:
            raise entry.error or BadInput(entry.path)
        requests[entry.request.name] = entry.request
    if not requests:
        raise BadInput(
            "nothing to plan", "give a request, such as --cpus 2 --memory 1Gi, or -f FILE"
        )
    return choosiest_first(requests.values())


def plan(args: Namespace) -> int:
    given = args.file or arguments.request_flags(args).value
    requests = arguments.requests(args) if given else _known_requests(args)
    tree, config = arguments.host(args)
    view = preview.plan(arguments.site(args), config, tree, requests)
    output.show(view, args.json, text.plan)
    return 0 if all(workload["admit"] for workload in view["workloads"]) else 1


def allocatable_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    parser.add_argument("--cpus", metavar="N", help="the capacity, in place of the machine's")
    parser.add_argument("--memory", metavar="SIZE", help="the capacity, in place of the machine's")
    for flag, help_text in RESERVATION_FLAGS:
        parser.add_argument(f"--{flag}", metavar="VALUE", help=help_text)


def _allocatable_text(view: views.Json) -> Iterator[str]:
    yield f"{'':<12}{'cpu':>10}{'memory':>10}"
    for row in ("capacity", "reserved", "eviction", "allocatable"):
        cpu = f"{view[row]['millicpus'] / 1000:g}" if "millicpus" in view[row] else ""
        yield f"{row:<12}{cpu:>10}{format_bytes(view[row]['memory_bytes']):>10}"
    if view["reserved_cpus"]:
        yield from output.wrapped("reserved CPUs: ", view["reserved_cpus"])


def allocatable(args: Namespace) -> int:
    from numapin.inputs.config import read_reservation

    tree, config = arguments.host(args)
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
    output.show(view, args.json, _allocatable_text)
    return 0
