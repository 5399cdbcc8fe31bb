"""manual.py SHARE ZSH_DIR: writes manual pages and completions from the commands' own parsers."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

import shtab

from numapin import __version__
from numapin.cli.commands import COMMANDS, EXIT_STATUS, SUMMARY, parser_for

PATHS = ("FILE", "DIR", "PATH", "HOSTS")
FILES = {
    "/etc/numapin/config.toml": "The settings. See numapin.toml(5).",
    "/etc/numapin/workloads.d/": "One request for each declared systemd unit.",
    "/var/lib/numapin/": "The ledger of claims.",
    "/run/numapin/": "The API's socket, and what must be restored on release.",
    "/usr/share/doc/numapin/": "The manual.",
}


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-")


def listed(entries: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, text in entries:
        yield from (".TP", f"\\fB{roff(term)}\\fR", roff(text))


def page(name: str, section: int, summary: str, parts: dict[str, Iterable[str]]) -> str:
    lines = [f'.TH {name.upper()} {section} "" "numapin {__version__}"', ".ad l", ".nh"]
    lines += [".SH NAME", f"{name} \\- {summary}"]
    for heading, body in parts.items():
        lines += [f".SH {heading}", *body]
    return "\n".join(lines) + "\n"


def command_page(command: str) -> str:
    parser = parser_for(command)
    options = [
        (
            " ".join(filter(None, (", ".join(action.option_strings), value_of(action)))),
            action.help or "",
        )
        for action in parser._actions
        if action.help != argparse.SUPPRESS
    ]
    return page(
        f"numapin-{command}",
        1,
        COMMANDS[command][1],
        {
            "SYNOPSIS": [roff(" ".join(parser.format_usage().split()[1:]))],
            "DESCRIPTION": [roff(f"{parser.description} {parser.epilog or ''}".strip())],
            "OPTIONS": listed(options),
            "SEE ALSO": [".BR numapin (1)"],
        },
    )


def value_of(action: argparse.Action) -> str:
    if action.nargs == 0:
        return ""
    return str(action.metavar or " | ".join(action.choices or ()) or action.dest.upper())


def pages() -> Iterator[tuple[str, str]]:
    yield from ((f"man1/numapin-{command}.1", command_page(command)) for command in COMMANDS)
    overview: dict[str, Iterable[str]] = {
        "SYNOPSIS": ["numapin COMMAND [options]"],
        "DESCRIPTION": [roff(SUMMARY), roff("Each command has a page, such as numapin-run(1).")],
        "COMMANDS": listed((command, text) for command, (_, text) in COMMANDS.items()),
        "EXIT STATUS": [roff(EXIT_STATUS)],
        "FILES": listed(FILES.items()),
    }
    yield "man1/numapin.1", page("numapin", 1, "NUMA placement agent", overview)
    config = files("numapin.inputs").joinpath("default_config.toml").read_text("utf-8")
    settings: dict[str, Iterable[str]] = {
        "SYNOPSIS": ["/etc/numapin/config.toml"],
        "DESCRIPTION": [roff(line) + "\n.br" for line in config.splitlines()],
        "SEE ALSO": [roff("numapin-config(1), and config.md in /usr/share/doc/numapin/docs")],
    }
    yield "man5/numapin.toml.5", page("numapin.toml", 5, "settings of numapin", settings)


def completion(shell: str) -> str:
    whole = argparse.ArgumentParser("numapin")
    commands = whole.add_subparsers()
    for command, (_, text) in COMMANDS.items():
        parser = commands.add_parser(
            command, parents=[parser_for(command)], add_help=False, help=text
        )
        for action in (action for action in parser._actions if action.metavar in PATHS):
            action.complete = shtab.FILE  # type: ignore[attr-defined]
    return str(shtab.complete(whole, shell)).lstrip() + "\n"


if __name__ == "__main__":
    share, zsh = map(Path, sys.argv[1:])
    written = {share / "man" / name: text for name, text in pages()}
    written[share / "bash-completion/completions/numapin"] = completion("bash")
    written[zsh / "_numapin"] = completion("zsh")
    for path, text in written.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
