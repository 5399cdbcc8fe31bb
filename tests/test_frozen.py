"""What programs and stored data may rely on. See "What is frozen" in docs/CONTRIBUTING.md."""

import inspect
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numapin
from numapin.cli.commands import COMMANDS, parser_for
from numapin.enforce.environment import environment
from numapin.enforce.preparation import read_prepared
from numapin.host.tree import Folder
from numapin.inputs import config, request, spec
from numapin.inputs.declared import read_declared
from numapin.inputs.fleet import read_hosts
from numapin.inputs.host_state import state_view
from numapin.ledger.codec import encode
from numapin.ledger.drains import drained_nodes
from numapin.ledger.folders import Folders
from numapin.ledger.opening import writing
from numapin.ledger.records import plain
from numapin.ledger.saved import Saved
from numapin.model.config import Config
from numapin.model.flavor import WORDS
from numapin.model.request import OPTIONS
from numapin.reports.placements_json import claim as claim_view
from numapin.service import metrics
from numapin.service.routes import ROUTES
from tests.sim.server import Server

FROZEN = Path(__file__).parent / "frozen"
V1 = FROZEN / "v1"
DATA = r"[0-9a-f-]{36}|[0-9]+|[A-Z_0-9]+|/.*"  # keys that are values: UUIDs, ids, classes, paths


def key_paths(value, path):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, inner in value.items():
            own = f"{path}.{'*' if re.fullmatch(DATA, key) else key}"
            yield own
            yield from () if key in ("state", "pools") else key_paths(inner, own)


def recorded_keys(kind):
    return {
        line
        for line in (FROZEN / "interface.txt").read_text().splitlines()
        if line.startswith(kind)
    }


def stored_claims(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as db:
        db.executescript((V1 / "ledger.sql").read_text())
        texts = dict(db.execute("SELECT name, claim FROM claims"))
    folders, events = Folders(str(tmp_path), str(tmp_path / "run")), []
    with writing(folders, Folder(str(tmp_path)), events.append, thorough=True) as ledger:
        assert not events
        return ledger.claims(), texts


def parameters(name, function):
    for number, one in enumerate(inspect.signature(function).parameters.values()):
        default = "" if one.default is one.empty else f"={one.default!r}"
        yield f"python {name} {'keyword' if one.kind is one.KEYWORD_ONLY else number} {one.name}{default}"


def changes_keys():
    with Server() as server:
        server.place("w", "--cpus 2 --memory 64Mi")
        server.place("fixed", "--cpus 1 --movable false")
        for line in ("update w --cpus 3", "drain 0", "move w --to 1", "events", "status"):
            view = server.command(f"{line} --json").json
            view.pop("workloads", None)  # each is a claim
            yield from key_paths(view, f"json {line.split()[0]}")


def interface(cli, file, tmp_path):
    for name in numapin.__all__:
        if name == "Request":
            yield from (f"python Request {key}" for key in numapin.Request.__annotations__)
        else:
            yield from parameters(name, getattr(numapin, name))
    for name, method in vars(numapin.Agent).items():
        yield from parameters(f"Agent.{name}", method) if name[0] != "_" else ()
    yield from changes_keys()
    for command in COMMANDS:
        for action in parser_for(command)._actions:
            for flag in action.option_strings or [action.dest]:
                yield from (
                    f"command {command} {flag} {word}".strip() for word in action.choices or [""]
                )
    yield from (f"request {key}" for key in (*request.KEYS, *spec.KEYS))
    for key, words in (request.CHOICES | WORDS | {"options": OPTIONS}).items():
        yield from (f"request {key} {word}" for word in words)
    for section, keys in (config.SECTIONS | {"pools.NAME": config.POOL}).items():
        yield from (f"config {section}.{key}" for key in keys)
    yield from (f"route {method} {path}" for method, path in ROUTES)
    yield from (
        f"metric {name}"
        for name in re.findall(r'(?:_gauge\(\s*"|"numapin_)(\w+)"', inspect.getsource(metrics))
    )

    snapshot = V1 / "snapshot.tar.gz"
    (host,) = read_hosts([str(snapshot)], Config())
    for claim in stored_claims(tmp_path)[0]:
        yield from key_paths(claim_view(claim), "json claim")
        yield from (
            f"variable {name}"
            for name in environment(
                claim.request, claim.placement, host.machine, Folder(str(tmp_path))
            )
        )
    files = {
        "guest": 'cpus = 2\nmemory = "8Mi"\nspec = "hw:numa_nodes=2"',
        "refused": "cpus = 99",
        "pod": "containers: [{name: c}]",
    }
    requests = [part for name, text in files.items() for part in ("-f", file(name, text))]
    fit = '{"id": 1, "nodes": [0], "providers": []}'
    for command in (
        *(
            (name, "--from", snapshot)
            for name in ("topology", "allocatable", "audit", "doctor", "export", "status", "top")
        ),
        ("config", "check --from", snapshot),
        ("prepare", "--cpus 2 --from", snapshot),
        ("plan", "--from", snapshot, *requests),
        ("schedule", snapshot, "--cpus 1"),
        ("schedule", snapshot, "--cpus 99"),
        ("fit", file("case", fit)),
        ("merge", file("case", fit)),
        ("env", "absent --state-dir", tmp_path / "none"),
    ):
        name = "error" if command[0] == "env" else command[0]
        yield from key_paths(cli(command[0], "--json", *command[1:]).json, f"json {name}")


def test_the_interface_is_as_recorded(cli, file, tmp_path):
    """Lines that begin "lab" are held by the lab's tests."""
    now, recorded = set(interface(cli, file, tmp_path)), recorded_keys("") - recorded_keys("lab ")
    assert not recorded - now, "programs rely on these"
    assert not now - recorded, "add these to interface.txt:\n" + "\n".join(sorted(now - recorded))


def test_a_ledger_of_version_1_opens_whole(tmp_path):
    claims, texts = stored_claims(tmp_path)
    assert {claim.kind for claim in claims} >= {"process", "adopted", "declared", "container", "vm"}
    assert {c.name: json.loads(encode(c)) for c in claims} == {
        n: json.loads(t) for n, t in texts.items()
    }
    shutil.copy(V1 / "saved.json", tmp_path)
    assert Saved(str(tmp_path)).get("irqs") == json.loads((V1 / "saved.json").read_text())["irqs"]


def test_a_config_and_a_workload_of_version_1_open_whole():
    settings = config.read_config(str(V1 / "config.toml"))
    as_default = [
        name for name, one in Config()._asdict().items() if getattr(settings, name) == one
    ]
    assert as_default == ["weights"]  # which came later
    (entry,) = read_declared(str(V1 / "workloads.d"))
    assert (entry.request.millicpus, entry.request.vfs, entry.unit) == (
        6000,
        {"fronthaul": 2},
        "upf.service",
    )


def test_a_snapshot_and_an_export_of_version_1_open_whole(cli):
    state = json.loads((V1 / "export.json").read_text())["state"]
    for path in (V1 / "export.json", V1 / "snapshot.tar.gz"):
        (host,) = read_hosts([str(path)], Config())
        assert state_view(host) == state
    assert len(cli("audit --json --from", V1 / "snapshot.tar.gz").json["pinned"]) >= 3


def test_a_history_and_a_drain_of_version_1_open_whole(cli):
    (event,) = cli("events --json --state-dir", V1).json["events"]
    assert event == json.loads((V1 / "events.jsonl").read_text()) | {"time": "2026-12-29T09:14:02Z"}
    assert list(drained_nodes(str(V1))) == [1]


def test_a_preparation_of_version_1_opens_whole():
    stored = json.loads((V1 / "prepared.json").read_text())
    assert {"version": 1, **plain(read_prepared(str(V1)))} == stored
