"""docker."""

import os
import shutil
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from numapin.cli import output
from numapin.inputs.documents import read_text
from numapin.integrations.oci.docker import DAEMON_JSON, LINK, WRAPPER, with_runtime
from numapin.ledger.files import drafted
from numapin.model.errors import BadInput, HostCannot, quoted


def docker_options(parser: ArgumentParser) -> None:
    parser.add_argument("--default", action="store_true", help="use it for every new container")
    parser.add_argument("--next", metavar="PROGRAM", help="the runtime behind it, in place of runc")
    parser.add_argument("--file", default=DAEMON_JSON, help=f"instead of {DAEMON_JSON}")


def _point(link: str, target: str) -> bool:
    """In one step, since a running Docker follows it at any time."""
    if os.path.islink(link) and os.readlink(link) == target:
        return False
    with suppress(FileNotFoundError):
        os.unlink(f"{link}.new")
    os.symlink(target, f"{link}.new")
    os.replace(f"{link}.new", link)
    return True


def _next_runtime(named: str | None) -> str:
    if not named and os.path.exists(f"{LINK}.next"):
        return os.readlink(f"{LINK}.next")
    found = shutil.which(named or "runc")
    if not found or os.path.samefile(found, WRAPPER):
        raise BadInput(f"{quoted(named or 'runc')} is no other runtime", "name one with --next")
    return os.path.abspath(found)


def docker(args: Namespace) -> int:
    if not os.path.exists(WRAPPER):
        raise HostCannot(f"{WRAPPER} is missing", "install numapin's deb or rpm")
    path = os.path.realpath(args.file)
    before = read_text(path) if os.path.exists(path) else ""
    after, behind = with_runtime(before, args.file, args.default), _next_runtime(args.next)
    os.makedirs(os.path.dirname(LINK), exist_ok=True)
    changed = _point(f"{LINK}.next", behind) | _point(LINK, WRAPPER) | (after != before)
    if after != before:
        is_public = not before or bool(os.stat(path).st_mode & 0o004)  # it may hold passwords
        with drafted(path, after, durable=True, public=is_public):
            pass
    state = (
        "now reload Docker: systemctl reload docker"
        if after != before
        else "Docker needs no reload"
    )
    line = f"{args.file} has the runtime numapin, before {behind}; {state}"
    output.show(args.json, {"path": args.file, "next": behind, "changed": changed}, [line])
    return 0
