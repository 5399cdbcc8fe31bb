"""What systemd and container engines call. Each imports only what it needs."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace

from numapin.cli import arguments, output
from numapin.formats.documents import Field, Source, parse_json, read_text
from numapin.model.errors import BadInput, NumapinError


def _program() -> list[str]:
    program = os.path.abspath(sys.argv[0])
    return [sys.executable, "-m", "numapin"] if program.endswith(".py") else [program]


def _generate(args: Namespace) -> None:
    from numapin.usecases.hooks import generate

    generate(arguments.site(args), _program(), args.subject)


def _unit(args: Namespace) -> None:
    from numapin.cli.claims import tell
    from numapin.usecases.session import session
    from numapin.usecases.units import start_unit

    site = arguments.site(args)
    with session(site, site.read_config(), tell) as turn:
        claimed = start_unit(turn, args.subject)
    for warning in (*claimed.claim.placement.notes, *claimed.claim.warnings) if claimed else ():
        output.remark(warning)


def _oci(args: Namespace) -> None:
    """podman's precreate stage passes the configuration, and the runtime then passes the state."""
    from numapin.cli.claims import tell
    from numapin.formats import oci
    from numapin.formats.env import environment
    from numapin.usecases import containers
    from numapin.usecases.session import session

    site, document = arguments.site(args), Field(parse_json(read_text("-")), Source("container"))
    keys = document.entries()
    if args.subject == "createRuntime" and keys.keys() >= {"id", "bundle", "pid"}:
        request, move = oci.annotated(document, keys["id"].text())
        with session(site, site.read_config(), tell) as turn:
            bundle = os.path.realpath(keys["bundle"].text())
            return containers.enforce(turn, request, bundle, keys["pid"].integer(1), move)
    if args.subject != "precreate":
        raise BadInput("expected precreate with a configuration, or createRuntime with a state")
    bundle = os.getcwd()  # podman runs the hook in STORAGE/ID/userdata
    places = [
        f"--{flag}={os.path.abspath(path)}"
        for flag, path in zip(("config", "state-dir"), site, strict=True)
        if path
    ]
    try:
        request, _ = oci.annotated(document, os.path.basename(os.path.dirname(bundle)))
        with session(site, site.read_config(), tell) as turn:
            variables = environment(
                containers.prepare(turn, request, bundle).placement, turn.machine
            )
        config = oci.granted(
            document.value, variables, [*_program(), "hook", *places, "oci", "createRuntime"]
        )
    except NumapinError as error:
        config = oci.refused(document.value, "; ".join(filter(None, (error.message, error.hint))))
    return print(json.dumps(config))


CALLERS = {"generate": _generate, "unit": _unit, "oci": _oci}


def hook_options(parser: ArgumentParser) -> None:
    parser.add_argument("caller", choices=CALLERS)
    parser.add_argument("subject", metavar="FOLDER|UNIT|STAGE")


def hook(args: Namespace) -> int:
    CALLERS[args.caller](args)
    return 0
