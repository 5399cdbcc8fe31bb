"""Finds the command and turns its errors into messages. Hooks start often, so it imports late."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from numapin import __version__
from numapin.cli import output
from numapin.enforce.live import LiveHost
from numapin.host.seam import Host
from numapin.model.errors import BadInput, HostCannot, NumapinError, likely, quoted

# The module that holds NAME(args) and NAME_options(parser), and a line of help.
COMMANDS = {
    "topology": ("planning", "show the machine's nodes, CPUs, memory and devices"),
    "plan": ("planning", "show what a request would be granted, or why not"),
    "allocatable": ("planning", "show what can be granted, once the host has its share"),
    "run": ("running", "run a command on CPUs, memory and devices chosen for it"),
    "place": ("claims", "place a running process, unit, cgroup, container or VM"),
    "release": ("claims", "take a workload's grant back, and leave it running"),
    "update": ("changing", "give a running workload more or fewer CPUs, or other memory"),
    "move": ("changing", "move a running workload, with its memory, to another node"),
    "drain": ("changing", "move everything off a node, and grant nothing more there"),
    "rebalance": ("changing", "make room for a request, or mend what is misaligned"),
    "status": ("claims", "list what is placed, and what is free"),
    "top": ("watching", "show nodes, cores and workloads live"),
    "events": ("watching", "show who claimed, changed or was refused what"),
    "exec": ("joining", "run a tool inside a workload's grant"),
    "env": ("environment", "print a grant as the workload's own arguments"),
    "verify": ("checking", "ask the kernel whether a workload is aligned"),
    "audit": ("checking", "check whatever is pinned on any host, with no ledger"),
    "snapshot": ("checking", "save a description of this machine, to read elsewhere with --from"),
    "export": ("fleet", "give the host's inventory to a scheduler"),
    "schedule": ("fleet", "choose among hosts, from their exports or snapshots"),
    "doctor": ("setup", "say what works on this host, and how to mend the rest"),
    "prepare": ("preparing", "work out what the declared workloads need of this host, and set it"),
    "config": ("setup", "write, check or show the configuration"),
    "docker": ("docker", "let Docker place containers by their annotations"),
    "serve": ("serving", "run the daemon, which repairs grants and serves the API"),
    "extender": ("serving", "tell the stock kube-scheduler on which nodes a pod aligns"),
    "fit": ("solving", "choose nodes from per-node amounts, over JSON Lines"),
    "merge": ("solving", "merge topology hints, over JSON Lines"),
    "hook": ("hooks", "what systemd and container engines call"),
}
SUMMARY = "Keeps a workload's CPUs, memory and VFs on one NUMA node, and proves it."
EXIT_STATUS = "0 done, 1 refused or misaligned, 2 bad input, 3 this host cannot."
USAGE = (
    f"usage: numapin COMMAND [options]\n\n{SUMMARY}\n\n"
    + "".join(f"  {name:<13}{text}\n" for name, (_, text) in COMMANDS.items())
    + f"\nnumapin COMMAND --help lists its options.\nExit status: {EXIT_STATUS}"
)


def parser_for(command: str) -> argparse.ArgumentParser:
    module, text = COMMANDS[command]
    parser = argparse.ArgumentParser(
        f"numapin {command}",
        description=f"{text[0].upper()}{text[1:]}.",
        allow_abbrev=False,
        # With a width given, argparse does not import shutil to ask the terminal.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--config", metavar="FILE", help="the config (/etc/numapin/config.toml)")
    parser.add_argument("--state-dir", metavar="DIR", help="the ledger's folder (/var/lib/numapin)")
    commands = import_module(f"numapin.cli.{module}")
    getattr(commands, f"{command}_options")(parser)
    parser.set_defaults(execute=getattr(commands, command))
    return parser


def _dispatch(arguments: Sequence[str], host: Host) -> int:
    command = arguments[0] if arguments else ""
    if command in ("-h", "--help", "help", "--version"):
        print(f"numapin {__version__}" if command == "--version" else USAGE)
        return 0
    if not command:
        print(USAGE, file=sys.stderr)
        return BadInput.exit_status
    if command not in COMMANDS:
        hint = "options follow the command" if command[0] == "-" else likely(command, COMMANDS)
        raise BadInput(f"unknown command {quoted(command)}", hint)
    args = parser_for(command).parse_args(arguments[1:], argparse.Namespace(host=host))
    try:
        status: int = args.execute(args)
        sys.stdout.flush()
    except NumapinError as error:
        output.failure(error, args.json and command not in ("run", "exec", "fit", "merge"))
        return error.exit_status
    return status


def execute(arguments: Sequence[str], host: Host | None = None) -> int:
    try:
        return _dispatch(arguments, host or LiveHost())
    except NumapinError as error:
        output.failure(error, as_json=False)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        output.failure(HostCannot.of(error), as_json=False)
        return HostCannot.exit_status
