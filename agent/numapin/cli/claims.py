"""place, release and status."""

from argparse import ArgumentParser, Namespace

from numapin.cli import arguments, output
from numapin.integrations.oci.engines import pid_of
from numapin.lifecycle import placing, preview, recording, releasing
from numapin.lifecycle.session import Session, open_session
from numapin.lifecycle.view import View
from numapin.model.claim import Target
from numapin.model.errors import BadInput
from numapin.model.names import parse_name, parse_unit
from numapin.model.request import Request
from numapin.model.results import Placed
from numapin.reports import placements_json, placements_text
from numapin.workloads import as_is, cgroup, container, unit


def place_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the workload's name")
    parser.epilog = "With nothing to place, reserves the grant for a container or a VM to come."
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--pid", type=int, help="a process, with its descendants")
    target.add_argument("--unit", help="a running systemd unit")
    target.add_argument("--cgroup", metavar="PATH", help="a cgroup, as /proc/PID/cgroup shows it")
    target.add_argument("--container", help="a running container of podman or Docker")
    target.add_argument("--domain", help="a running libvirt domain that carries NAME's grant")
    parser.add_argument(
        "--as-is", action="store_true", help="record a pin made by hand, and move nothing"
    )
    arguments.add_request(parser, named=False)
    arguments.add_allocation(parser)


def _pinned_by_hand(session: Session, args: Namespace) -> Target:
    host = session.host
    if args.pid is not None:
        return as_is.of_pid(host, args.pid)
    if args.unit is not None:
        return as_is.of_cgroup(unit.of_unit(host, args.unit, session.site.workloads_dir))
    if args.cgroup is not None:
        return as_is.of_cgroup(cgroup.of_path(host, args.cgroup))
    if args.container is not None:
        return as_is.of_cgroup(container.of_pid(host, pid_of(host, args.container)))
    raise BadInput(
        "--as-is needs something that runs", "give --pid, --unit, --cgroup or --container"
    )


def _place(session: Session, request: Request, args: Namespace) -> Placed:
    if args.as_is:
        return recording.record(session, request, _pinned_by_hand(session, args))
    if args.pid is not None:
        return placing.place_pid(session, request, args.pid)
    if args.unit is not None:
        return placing.place_unit(session, request, args.unit)
    if args.cgroup is not None:
        return placing.place_cgroup(session, request, args.cgroup)
    if args.container is not None:
        return placing.place_container(session, request, args.container)
    if args.domain is not None:
        return placing.place_domain(session, request, args.domain)
    return placing.place_ahead(session, request)


def _place_copies(args: Namespace, request: Request) -> int:
    site = arguments.site(args)
    with open_session(site, site.read_config(), output.tell) as session:
        copies = placing.place_copies_ahead(session, request)
    lines = (line for placed in copies for line in placements_text.placed(placed))
    output.show(args.json, placements_json.all_placed(copies), lines)
    return 0


def place(args: Namespace) -> int:
    request, site = arguments.one_request(args), arguments.site(args)
    if args.unit is not None:
        args.unit = arguments.parsed("--unit", args.unit, parse_unit)
    targets = (args.pid, args.unit, args.cgroup, args.container, args.domain)
    if request.is_bare and all(one is None for one in targets):
        hint = "give a request, and --pid, --unit, --cgroup, --container or --domain"
        raise BadInput("nothing to place", hint)
    if (
        request.copies
        and not args.as_is
        and all(one is None for one in (*targets, args.allocation))
    ):
        return _place_copies(args, request)
    answer = arguments.allocation(args)
    with open_session(site, site.read_config(), output.tell) as session:
        if answer:
            from numapin.lifecycle.exports import inside_allocation

            request = inside_allocation(session, request, answer)
        placed = _place(session, request, args)
    output.show(args.json, placements_json.placed(placed), placements_text.placed(placed))
    return 0


def release_options(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("name", metavar="NAME", nargs="?", help="the workload's name")
    which.add_argument("--all", action="store_true", help="release every workload")


def release(args: Namespace) -> int:
    name = None if args.all else arguments.parsed("NAME", args.name, parse_name)
    config = arguments.config_or_defaults(args)
    with open_session(arguments.site(args), config, output.tell) as session:
        results = [releasing.release(session, name)] if name else releasing.release_all(session)
    view = placements_json.released(*results) if name else placements_json.all_released(results)
    lines = placements_text.released(*results) if results else ["nothing is placed (unchanged)"]
    output.show(args.json, view, lines)
    return 0


def status_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="a workload; all, if left out")
    arguments.add_from(parser)


def status(args: Namespace) -> int:
    if args.snapshot is None:
        view = View(arguments.site(args), arguments.config_or_defaults(args))
        found = preview.overview(view, args.name)
    else:
        found = preview.status_of_snapshot(*arguments.tree_and_config(args), args.name)
    text = placements_text.status if args.name is None else placements_text.status_of_one
    output.show(args.json, placements_json.status(found), text(found))
    return 0
