"""run, in this process. run_client.py is the quicker way, through the daemon."""

import json
import os
import re
import sys
from argparse import REMAINDER, ArgumentParser, Namespace

from numapin.cli import arguments, output
from numapin.cli.child import Child, exit_as, why_not_runnable
from numapin.enforce.live import LiveHost
from numapin.host import abilities
from numapin.lifecycle import running
from numapin.lifecycle.session import open_session
from numapin.lifecycle.site import Site
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.errors import BadInput, NumapinError


def run_options(parser: ArgumentParser) -> None:
    arguments.add_request(parser)
    arguments.add_allocation(parser)
    parser.add_argument("command", nargs=REMAINDER, metavar="-- COMMAND", help="and its arguments")


def default_name(program: str, pid: int) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(program)).strip("-")[:64]
    return f"{stem or 'run'}-{pid}"


def announcement(placed: Claim, as_json: bool) -> list[str]:
    """For standard error, since the command has standard output to itself."""
    if not as_json:
        return output.warnings_of(placed)
    from numapin.reports import placements_json

    return [json.dumps(placements_json.claim(placed))]


def _finish(site: Site, config: Config, name: str, cgroup_id: int) -> None:
    try:
        with open_session(site, config, output.tell) as session:
            running.finish(session, name, cgroup_id)
    except NumapinError as error:
        output.remark(f"{name} is not released yet: {error.message}")


def finish_without_daemon(name: str, cgroup_id: int) -> None:
    """For a command that the daemon placed, and that has outlived it."""
    args = Namespace(host=LiveHost(), config=None, state_dir=None)
    _finish(arguments.site(args), arguments.config_or_defaults(args), name, cgroup_id)


def run(args: Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise BadInput("no command to run", "put it last: numapin run --cpus 2 -- ./workload")
    request = arguments.one_request(args, default_name(command[0], os.getpid()))
    site = arguments.site(args)
    config, answer = site.read_config(), arguments.allocation(args)
    abilities.require_enforcement(site.host)
    if why_not := why_not_runnable(command[0]):
        output.remark(f"{command[0]}: {why_not[1]}")
        return why_not[0]

    child = Child(command)
    try:
        with open_session(site, config, output.tell) as session:
            if answer:
                from numapin.lifecycle.exports import inside_allocation

                request = inside_allocation(session, request._replace(unit=None), answer)
            placed, variables, in_place = running.start(session, request, os.getpid(), child.pid)
    except NumapinError:
        child.dismiss()
        raise
    site.host.disconnect()
    output.write_lines(announcement(placed, args.json), sys.stderr)
    if in_place:
        return child.take_its_place(variables)
    status = child.run(variables)
    _finish(site, config, placed.name, placed.cgroup_id)
    return exit_as(status)
