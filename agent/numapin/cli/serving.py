"""serve, and the hooks that other programs call."""

import os
import sys
from argparse import ArgumentParser, Namespace

from numapin.cli import arguments, output


def serve_options(parser: ArgumentParser) -> None:
    parser.epilog = "SIGHUP reloads the config. Stopping the daemon changes no workload."


def serve(args: Namespace) -> int:
    from numapin.service.daemon import serve as serve_site

    serve_site(arguments.site(args))
    return 0


def hook_options(parser: ArgumentParser) -> None:
    parser.add_argument("caller", choices=("generate", "unit"))
    parser.add_argument("subject", metavar="FOLDER|UNIT")


def hook(args: Namespace) -> int:
    site = arguments.site(args)
    if args.caller == "generate":
        from numapin.usecases.hooks import generate

        program = os.path.abspath(sys.argv[0])
        generate(
            site,
            [sys.executable, "-m", "numapin"] if program.endswith(".py") else [program],
            args.subject,
        )
        return 0
    from numapin.cli.claims import tell
    from numapin.usecases.session import session
    from numapin.usecases.units import start_unit

    with session(site, site.read_config(), tell) as turn:
        claimed = start_unit(turn, args.subject)
    for warning in (*claimed.claim.placement.notes, *claimed.claim.warnings) if claimed else ():
        output.remark(warning)
    return 0
