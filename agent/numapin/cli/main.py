"""The entry point. Importing the rest is most of a short command's time, so `run` tries without."""

import gc
import sys


def main(arguments: list[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else list(arguments)
    if words[:1] != ["serve"]:
        gc.set_threshold(100_000)  # imports make many objects, and no garbage
    if words[:1] == ["run"]:
        from numapin.cli.run_client import run_through_daemon

        if (status := run_through_daemon(words[1:])) is not None:
            return status
    from numapin.cli.commands import execute

    return execute(words)
