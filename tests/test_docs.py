"""The manual names every command and key, and its examples work."""

import re
import shlex
import textwrap
from pathlib import Path

from numapin import __version__
from numapin.cli.commands import COMMANDS, parser_for
from numapin.inputs import config, request, spec
from numapin.inputs.documents import parse_documents
from numapin.model.config import Config
from numapin.model.request import OPTIONS
from numapin.service.routes import ROUTES

PROJECT = Path(__file__).parents[1]
PAGES = (PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md")))


def page(name):
    return (PROJECT / f"docs/{name}.md").read_text()


def examples(language):
    """Each with its page's name."""
    for path in PAGES:
        for text in re.findall(rf"(?s)```{language}\n(.*?)```", path.read_text()):
            yield path.stem, textwrap.dedent(text)


def test_everything_is_in_the_reference():
    for name, words in (
        ("commands", COMMANDS),
        ("requests", (*request.KEYS, *OPTIONS)),
        ("guests", spec.KEYS),
        (
            "config",
            (*config.POOL, *(f"{s}.{key}" for s, keys in config.SECTIONS.items() for key in keys)),
        ),
        ("service", (f"{method} {path}" for method, path in ROUTES)),
    ):
        assert not [word for word in words if not re.search(rf"`{re.escape(word)}[` ]", page(name))]
    manual = "".join(path.read_text() for path in PAGES)
    for command in COMMANDS:
        flags = re.findall(r"--([a-z-]+)", parser_for(command).format_usage())
        assert not [flag for flag in flags if not re.search(rf"[-.`]{flag}\b", manual)], command


def test_every_command_line_parses():
    lines = [
        line
        for _, text in examples("sh")
        for line in re.findall(r"\bnumapin ([a-z][^#&>)\n]*)", text)
    ]
    assert len(lines) > 20
    for command, *words in map(shlex.split, lines):
        parser_for(command).parse_args(words)


def test_every_example_file_works(plan, machine):
    """Each request is planned under the config that its page gives."""
    machine.times(2, cores=16, threads=2, memory=256 << 30, pages={1 << 30: 8})
    machine.nic("ens1f0", 1, 1, vfs=4)
    for number in range(8):
        machine.switch(bus := 0x10 * (number + 1), number // 4)
        machine.put(f"sys/bus/pci/devices/0000:{bus + 2:02x}:01.0/vendor", "0x15b3")
    configs, planned = {"service": '[pools.fronthaul]\npf = "ens1f0"'}, 0
    for name, text in examples("toml"):
        if text.startswith("["):
            configs[name] = text
            assert config.config_in(*parse_documents("a.toml", text)) != Config()
        else:
            assert plan("", text, config=configs.get(name, "")).first["preferred"], name
            planned += 1
    assert planned >= 5
    ((_, code),) = examples("python")
    exec(code, {})


def test_the_spec_has_the_packages_version():
    assert (
        f"Version:        {__version__}\n" in (PROJECT / "packaging/rpm/numapin.spec").read_text()
    )


def test_links_lead_somewhere():
    for path in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", path.read_text()):
            assert (path.parent / target).exists(), (path, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", (path.parent / target).read_text())
                assert anchor in [
                    heading.lower().replace(" ", "-").replace(",", "") for heading in headings
                ], (
                    path,
                    anchor,
                )


def test_the_worked_effect_applies_drifts_and_restores(server, monkeypatch):
    ((_, code),), module = examples("py"), {}
    exec(code, module)
    effect, tree = module["Energy"](), server.host.tree
    server.place("w", "--cpus 2")
    files, read = (
        {
            f"sys/devices/system/cpu/cpu{n}/cpufreq/energy_performance_preference": "power"
            for n in (2, 3)
        },
        tree.read,
    )
    monkeypatch.setattr(tree, "read", lambda path: files.get(path) or read(path))
    monkeypatch.setattr(server.host, "write", files.__setitem__)
    with server.session() as scene:
        claim = effect.capture(scene, server.claims()["w"])
        assert len(effect.drift(scene, claim)) == 2
        assert not effect.drift(scene, effect.apply(scene, claim))
        effect.restore(scene, claim, None)
    assert list(files.values()) == ["power"] * 2
