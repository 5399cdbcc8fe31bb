"""What systemd and container engines call. Each imports only what it needs."""

import os
import sys
from argparse import ArgumentParser, Namespace

from numapin.cli import arguments, output


def _generate(args: Namespace) -> None:
    from numapin.inputs.declared import read_declared
    from numapin.integrations.systemd.generator import generate, units_of
    from numapin.lifecycle.site import program

    site = arguments.site(args)
    units = units_of(read_declared(site.workloads_dir))
    hook = [*program(), "hook", "unit"]
    generate(site.host.tree, args.subject, units, hook, site.folders.run_dir)


def _unit(args: Namespace) -> None:
    from numapin.lifecycle.session import open_session
    from numapin.lifecycle.units import start_unit

    site = arguments.site(args)
    with open_session(site, site.read_config(), output.tell) as session:
        if claim := start_unit(session, args.subject):
            output.write_lines(output.warnings_of(claim), sys.stderr)


def _container(args: Namespace) -> None:
    from numapin.inputs.documents import read_text
    from numapin.lifecycle.containers import answer_hook
    from numapin.lifecycle.session import open_session

    site, words, text = arguments.site(args), (args.caller, args.subject), read_text("-")
    answer = answer_hook(
        lambda _: open_session(site, site.read_config(), output.tell), words, os.getcwd(), text
    )
    print(answer)


CALLERS = {"generate": _generate, "unit": _unit} | dict.fromkeys(
    ("oci", "docker", "container"), _container
)


def hook_options(parser: ArgumentParser) -> None:
    parser.add_argument("caller", choices=tuple(CALLERS), help="which hook this is")
    parser.add_argument(
        "subject", metavar="FOLDER|UNIT|STAGE|ID|NAME", help="what it is called for"
    )


def hook(args: Namespace) -> int:
    CALLERS[args.caller](args)
    return 0
