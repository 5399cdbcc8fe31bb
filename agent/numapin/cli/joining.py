"""exec."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace

from numapin.cli import arguments, output
from numapin.cli.child import become, why_not_runnable
from numapin.inputs.documents import Field, Source
from numapin.integrations.gpus.names import LAUNCHERS, launchers_rank
from numapin.lifecycle.joining import from_outside, join
from numapin.lifecycle.view import View
from numapin.model.errors import BadInput


def exec_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the workload's name")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--outside", action="store_true", help="give it the variables, but keep it off the CPUs"
    )
    where.add_argument(
        "--rank",
        nargs="?",
        const="auto",
        metavar="N",
        help="bind it beside this GPU; auto takes it from torchrun, mpirun or srun",
    )
    parser.add_argument("command", nargs="+", metavar="-- COMMAND", help="and its arguments")


def _rank(args: Namespace) -> int | None:
    if args.rank not in (None, "auto"):
        return Field(args.rank, Source("--rank")).integer()
    text = launchers_rank(os.environ)
    if text is None and args.rank:
        raise BadInput(f"--rank: none of {', '.join(LAUNCHERS)} is set", "give its number")
    return None if text is None else Field(text, Source("the launcher's rank")).integer()


def exec(args: Namespace) -> int:
    command = args.command
    if why_not := why_not_runnable(command[0]):
        output.remark(f"{command[0]}: {why_not[1]}")
        return why_not[0]
    view = View(arguments.site(args), arguments.config_or_defaults(args))
    if args.outside:
        variables, cpus = from_outside(view, args.name)
    else:
        variables, cpus = join(view, args.name, os.getpid(), _rank(args), args.rank is None)
    view.host.disconnect()
    if args.json:
        print(json.dumps({"environment": variables}), file=sys.stderr, flush=True)
    return become(command, os.fsencode("\0".join(map("=".join, variables.items()))), cpus)
