"""exec."""

import json
import os
import sys
from argparse import REMAINDER, ArgumentParser, Namespace

from numapin.cli import arguments, output
from numapin.cli.child import become, why_not_runnable
from numapin.lifecycle.joining import join
from numapin.lifecycle.view import View
from numapin.model.errors import BadInput


def exec_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the workload's name")
    parser.add_argument("command", nargs=REMAINDER, metavar="-- COMMAND", help="and its arguments")


def exec(args: Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or command[0].startswith("-"):
        raise BadInput(
            "no command to run", "put options first: numapin exec [options] upf -- ./tool"
        )
    if why_not := why_not_runnable(command[0]):
        output.remark(f"{command[0]}: {why_not[1]}")
        return why_not[0]
    view = View(arguments.site(args), arguments.config_or_defaults(args))
    variables = join(view, args.name, os.getpid())
    view.host.disconnect()
    if args.json:
        print(json.dumps({"environment": variables}), file=sys.stderr, flush=True)
    return become(command, os.fsencode("\0".join(map("=".join, variables.items()))))
