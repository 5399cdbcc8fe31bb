"""What systemd and container engines call. Each imports only what it needs."""

import os
from argparse import ArgumentParser, Namespace

from numapin.cli import arguments


def _generate(args: Namespace) -> None:
    from numapin.usecases.generator import generate

    generate(arguments.site(args), args.subject)


def _unit(args: Namespace) -> None:
    from numapin.cli.claims import tell, warn
    from numapin.usecases.session import session
    from numapin.usecases.units import start_unit

    site = arguments.site(args)
    with session(site, site.read_config(), tell) as turn:
        if claimed := start_unit(turn, args.subject):
            warn(claimed.claim)


def _container(args: Namespace) -> None:
    from numapin.cli.claims import tell
    from numapin.inputs.documents import read_text
    from numapin.usecases.containers import answer_hook
    from numapin.usecases.session import session

    site, words = arguments.site(args), (args.caller, args.subject)
    text = read_text("-")
    print(answer_hook(lambda _: session(site, site.read_config(), tell), words, os.getcwd(), text))


CALLERS = {"generate": _generate, "unit": _unit, "oci": _container, "container": _container}


def hook_options(parser: ArgumentParser) -> None:
    parser.add_argument("caller", choices=tuple(CALLERS), help="which hook this is")
    parser.add_argument("subject", metavar="FOLDER|UNIT|STAGE|NAME", help="what it is called for")


def hook(args: Namespace) -> int:
    CALLERS[args.caller](args)
    return 0
