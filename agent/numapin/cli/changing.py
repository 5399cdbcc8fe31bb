"""update, move, drain and rebalance."""

from argparse import ArgumentParser, Namespace
from contextlib import closing

from numapin.cli import arguments, output
from numapin.cli.progress import Progress
from numapin.inputs.request import overlay
from numapin.lifecycle import orders
from numapin.lifecycle.session import open_session
from numapin.lifecycle.updating import Edit
from numapin.lifecycle.view import View
from numapin.model.names import parse_name
from numapin.model.results import Changes
from numapin.reports import changes


def _add_dry_run(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run", action="store_true", help="say what it would do, and do nothing"
    )


def _obey(args: Namespace, order: orders.Order) -> Changes:
    site = arguments.site(args)
    if args.dry_run:
        return order.plan(View(site, site.read_config()))
    with (
        closing(Progress(site.host.tree)) as progress,
        open_session(site, site.read_config(), progress) as session,
    ):
        return order.carry_out(session)


def _edit(args: Namespace) -> Edit:
    """A file is a whole request. Flags alone change only what they name."""
    if args.file:
        whole = arguments.one_request(args)
        return lambda _: whole
    flags = arguments.request_flags(args)
    return lambda request: overlay(request, flags)


def update_options(parser: ArgumentParser) -> None:
    parser.add_argument("workload", metavar="NAME", help="the workload's name")
    parser.set_defaults(name=None)
    _add_dry_run(parser)
    arguments.add_request(parser, named=False)
    parser.epilog = "With no request, a declared unit gets what its file asks for now."


def update(args: Namespace) -> int:
    name = arguments.parsed("NAME", args.workload, parse_name)
    result = _obey(args, orders.update(name, _edit(args) if arguments.has_request(args) else None))
    output.show(args.json, changes.one_json(result), changes.text(result, "updated"))
    return 0


def move_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the workload's name")
    parser.add_argument(
        "--to", type=int, metavar="NODE", help="where it goes; the best other node, if left out"
    )
    _add_dry_run(parser)


def move(args: Namespace) -> int:
    result = _obey(args, orders.move(arguments.parsed("NAME", args.name, parse_name), args.to))
    output.show(args.json, changes.one_json(result), changes.text(result, "moved"))
    return 0


def drain_options(parser: ArgumentParser) -> None:
    parser.add_argument("node", metavar="NODE", type=int, help="a NUMA node's number")
    parser.add_argument("--undo", action="store_true", help="let it take grants again")
    _add_dry_run(parser)


def drain(args: Namespace) -> int:
    result = _obey(args, orders.drain(args.node, args.undo))
    output.show(args.json, changes.many_json(result), changes.drain_text(result, args.node))
    return int(bool(result.stays))


def rebalance_options(parser: ArgumentParser) -> None:
    _add_dry_run(parser)
    arguments.add_request(parser)
    parser.epilog = "With no request, it mends the workloads that are not aligned."


def rebalance(args: Namespace) -> int:
    is_asked = arguments.has_request(args)
    order = (
        orders.make_room(arguments.one_request(args), _edit(args)) if is_asked else orders.mend()
    )
    result = _obey(args, order)
    output.show(args.json, changes.many_json(result), changes.rebalance_text(result))
    return int(bool(result.stays))
