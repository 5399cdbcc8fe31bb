"""The manual names every command and key, and its examples work."""

import re
from pathlib import Path

from numapin.cli.main import COMMANDS, parser_for
from numapin.formats import config, request
from numapin.formats.documents import parse_documents
from numapin.model.request import OPTIONS
from numapin.service.routes import ROUTES

PROJECT = Path(__file__).parents[1]


def page(name):
    return (PROJECT / f"docs/{name}.md").read_text()


def examples(name, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page(name))


def test_everything_is_in_the_reference():
    for word in (*COMMANDS, *request.KEYS, *OPTIONS):
        assert re.search(rf"`{word}[` ]", page("placing")), word
    for section in ("cpu", "memory", "topology", "reservation", "service", "thresholds"):
        assert all(
            f"`{section}.{key}`" in page("config") for key in getattr(config, section.upper())
        )
    assert all(f"`{key}`" in page("config") for key in config.POOL)
    assert all(f"`{method} {path}`" in page("service") for method, path in ROUTES)
    assert all(f"numapin {command}" in parser_for(command).format_help() for command in COMMANDS)


def test_the_examples_work():
    for text in examples("placing", "toml") + examples("service", "toml"):
        assert request.requests_in(parse_documents("a.toml", text), "a")[0].millicpus == 6000
    (text,) = examples("config", "toml")
    assert config.config_in(*parse_documents("a.toml", text)).pools
    (code,) = examples("api", "python")
    exec(code, {})


def test_links_lead_somewhere():
    for path in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", path.read_text()):
            assert (path.parent / target).exists(), (path, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", (path.parent / target).read_text())
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (
                    path,
                    anchor,
                )
