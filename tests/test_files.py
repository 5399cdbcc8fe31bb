"""Requests and configs as people save them, and as they get them wrong."""

import json
import random
import re
from importlib.resources import files

import pytest

from numapin import BadInput
from numapin.inputs.config import config_in, config_view, read_config
from numapin.inputs.declared import read_declared
from numapin.inputs.documents import Field, Source, parse_documents
from numapin.integrations.request_files import read_requests, requests_in
from numapin.integrations.systemd.generator import drop_in
from numapin.model.config import Config
from numapin.model.idset import IdSet
from numapin.model.quantity import parse_bytes, parse_millicpus

TOML = 'name = "upf"  # \xe9\ncpus = 6\nmemory = "4Gi"\nhugepages = { 1Gi = "8Gi" }\nvfs = { ens1f0 = 2 }\npolicy = "single-numa-node"\n'
YAML = "name: upf\ncpus: 6\nmemory: 4Gi\nhugepages:\n  1Gi: 8Gi\nvfs: [ens1f0=2]\npolicy: single-numa-node\n"
JSON = json.dumps(
    {
        "name": "upf",
        "cpus": "6000m",
        "memory": 4 << 30,
        "hugepages": {"1048576kB": "8G"},
        "vfs": {"ens1f0": 2},
        "policy": "SINGLE_NUMA_NODE",
    },
    indent=1,
)
SAVED = {
    "plain": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "case and units": lambda text: text.replace("cpus", "CPUs")
    .replace("4Gi", "4 gib")
    .replace("single", "Single")
    .encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("text", [TOML, YAML, JSON], ids=["toml", "yaml", "json"])
def test_every_form_reads_like_the_clean_one(file, text, save):
    (request,) = read_requests([str(file("request.txt", save(text)))])
    assert [request] == read_requests([str(file("clean.toml", TOML))])
    assert (request.millicpus, request.memory_bytes, request.hugepages) == (
        6000,
        4 << 30,
        {1 << 30: 8 << 30},
    )


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("2Gi", 2 << 30),
        ("2GiB", 2 << 30),
        ("2G", 2 * 10**9),
        ("2 gb", 2 * 10**9),
        ("1.5Mi", 3 << 19),
        ("129e6", 129 * 10**6),
        ("0", 0),
    ],
)
def test_sizes(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize(
    ("line", "message", "hint"),
    [
        ('memory = "200m"', "r.toml:2: memory: '200m' is ambiguous", "200Mi"),
        ("memory = 512", "has no unit", "512Mi"),
        ('memory = "1,5Gi"', "comma", "point"),
        ('memory = "-1Gi"', "not an amount", "4Gi"),
        ('memroy = "1Gi"', "r.toml:2: memroy: unknown key", "'memory'"),
        ('policy = "best-efort"', "r.toml:2: policy", "'best-effort'"),
        ('options = ["full-pcpu-only"]', "options[0]", "'full-pcpus-only'"),
        ('cpus = "2-5"', "cannot name host CPUs", "near"),
        ("numa_node = 1", "cannot name host", "near"),
        ("hugepages = { 1Gi = 8 }", "whole 1Gi pages", "for 8 pages, write 8Gi"),
        ('hugepages = { 3Mi = "6Mi" }', "not a hugepage size", "2Mi"),
        ("vfs = { eth0 = 1.5 }", "vfs.eth0: '1.5' is not a whole number", ""),
        ("cpus = 1\nCPUS = 2", "given twice", "keep one"),
        ("memory = 4Gi", "line 2", "quotes"),
        ('name = "../x"', "cannot name a workload", "letters"),
        ("cpus = []", "cannot name host CPUs", "near"),
        ("version = 2", "reads version 1", "upgrade"),
    ],
)
def test_a_mistake_gets_its_place_and_likely_meaning(file, line, message, hint):
    with pytest.raises(BadInput) as caught:
        read_requests([str(file("r.toml", f"# a request\n{line}\n"))])
    assert message in caught.value.message and hint in caught.value.hint


BOMB = "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"{b}: &{b} [{','.join(['*' + a] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.json", "[" * 100_000, "nested too deeply"),
        ("r.yaml", "[" * 100_000, "nested too deeply|nesting depth"),
        ("r.toml", "a." * 100_000 + "b = 1", "nested too deeply"),
        ("r.yaml", BOMB, "too large"),
        ("r.toml", "#" * 5_000_000, "too large"),
        ("r.toml", "", "no workload"),
        ("r.toml", "ab\0c", "not a text file"),
    ],
    ids=lambda value: value[:12],
)
def test_limits(file, name, text, message):
    with pytest.raises(BadInput, match=message):
        read_requests([str(file(name, text))])


FULL = """
[CPU]
reserved = [0, "2-3"]
options = { full_pcpus_only = "true" }
partition = "isolated"
[memory]
grow-hugepages = { 2M = "1G" }
[topology]
options = ["max-allowable-numa-nodes=16", "prefer-closest-numa-nodes"]
[reservation]
eviction = "5%"
reserved-cpu = "1500m"
[pools."a.b"]
vendor = "8086"
groups = [["eth0", "eth1"]]
mac = "stable"
[service]
metrics-address = "[::1]:9477"
verify-every = "5m"
[thresholds]
remote-memory = "12.5%"
"""


def test_config_show_reads_back_as_the_same_config(cli, file):
    config = read_config(str(file("a.toml", FULL)))
    assert (str(config.reserved_cpus), config.max_nodes, len(config.options)) == ("0,2-3", 16, 2)
    shown = cli("config show --config", file("a.toml", FULL)).out
    assert (
        read_config(str(file("b.toml", shown)))
        == config
        == config_in(Field(config_view(config), Source("")))
    )


def test_config_init_writes_the_defaults_once_and_its_examples_are_valid(cli, file, tmp_path):
    path = tmp_path / "etc/config.toml"
    assert [cli("config init --json --config", path).json["changed"] for _ in range(2)] == [
        True,
        False,
    ]
    assert read_config(str(path)) == Config() and cli("config check --config", path).status == 0
    examples = re.sub(
        r"(?m)^# (?=[\w-]+ =|\[)",
        "",
        files("numapin.inputs").joinpath("default_config.toml").read_text(),
    )
    config = read_config(str(file("examples.toml", examples)))
    assert config.pools and config.thresholds == Config().thresholds._replace(max_noise_us=20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[cpu]\nreservd = 1",
            "config.toml:2: cpu.reservd: unknown key\nhint: did you mean 'reserved'?",
        ),
        (
            "[cpu]\npolicy = 'static'\n[topology]\npolicy = 'static'",
            "config.toml:4: topology.policy",
        ),
        ("[cpu]\nreserved = ''", "needs at least one CPU"),
        ("[pools.a]\nvendor = 8086", "decimal or hex"),
        ("[pools.a]\nnode = 1", "selects nothing"),
        ("[thresholds]\nremote-memory = 5", "not a percentage"),
    ],
)
def test_a_mistake_in_the_config(cli, file, text, message):
    result = cli("config check --config", file("config.toml", text))
    assert result.status == 2 and message in result.err


def test_declared_workloads(file, tmp_path):
    for name, text in {
        "a": "unit = 'a'",
        "b": "unit = 'a.service'",
        "c": "unit = 'c'\ncpus = =",
        "d": "cpus = 1",
        "e": "unit = 'sshd'",
    }.items():
        file(f"{name}.toml", text)
    file("a.toml.dpkg-old", "unit = 'old'")
    found = [(entry.unit, bool(entry.request)) for entry in read_declared(str(tmp_path))]
    assert found == [
        ("a.service", True),
        ("a.service", False),
        ("c.service", False),
        (None, False),
        (None, False),
    ]
    text = drop_in(
        r"a\x2db.service", None, ['/opt/my "100%" $dir/numapin'], "/run/numapin", needs_slice=False
    )
    assert (
        r'ExecCondition=+"/usr/libexec/numapin/unit-hook" "/opt/my \"100%%\" $$dir/numapin" "a\\x2db.service"'
        in text
    )


def test_id_sets_round_trip_in_every_encoding():
    rng = random.Random(0)
    for _ in range(500):
        members = {n for n in range(rng.randint(0, 200)) if rng.random() < 0.6}
        found = IdSet.of(members)
        assert list(found) == sorted(members) and len(found) == len(members)
        assert (
            IdSet.parse(str(found))
            == IdSet.parse(found.taskset())
            == IdSet.parse_hex(f"{found.mask:x}")
            == found
        )
    assert (
        IdSet.parse(" 0, 1 3 - 7").taskset() == "0,1,3-7"
        and IdSet.parse("0,1,9").to_bytes() == b"\x03\x02"
    )


def mutated(rng, text):
    pieces = [
        "",
        "-",
        ",",
        "9" * 30,
        "e99",
        "[",
        "]",
        "{}",
        "[]",
        "null",
        "\n",
        ":",
        '"',
        "\u0663",
        " ",
        "true",
        "*a",
        "=",
        ".",
    ]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 3, 8]) :]
    return text


POD = "kind: Pod\nmetadata: {name: p, annotations: {numapin.io/policy: none}}\nspec:\n  containers:\n  - name: a\n    resources:\n      limits: {cpu: 1, memory: 1Gi, a/b: 1}\n"


@pytest.mark.parametrize(
    ("seed", "parse"),
    [
        ("0-3,8", IdSet.parse),
        ("ff,00000c00", IdSet.parse_hex),
        ("1.5e3 MiB", parse_bytes),
        ("1500m", parse_millicpus),
        *(
            (text, lambda text: requests_in(parse_documents("f", text)))
            for text in (TOML, YAML, JSON, POD)
        ),
        (
            FULL,
            lambda text: [config_view(config_in(one)) for one in parse_documents("f.toml", text)],
        ),
    ],
    ids=lambda value: value[:8] if isinstance(value, str) else "",
)
def test_fuzzed_text_is_read_or_refused_and_never_crashes(seed, parse):
    rng, refused = random.Random(1), 0
    for _ in range(1500):
        try:
            parse(mutated(rng, seed))
        except BadInput:
            refused += 1
    assert 0 < refused < 1500


def test_a_bad_line_of_fit_or_merge_is_named(cli, file):
    good = {
        "nodes": [0],
        "cpu": {"capacity": [2], "free": [2], "request": 1},
        "providers": [{"r": [[1, True]]}],
    }
    rng = random.Random(0)
    for command in ("fit", "merge"):
        for _ in range(300):
            result = cli(
                command,
                file("cases.jsonl", f"{json.dumps(good)}\n{mutated(rng, json.dumps(good))}\n"),
            )
            assert result.status == 0 or (result.status == 2 and "cases.jsonl:2: " in result.err)


def test_control_characters_never_reach_the_terminal(cli, file):
    result = cli("plan -f", file("r.json", '{"\\u001b[2J": 1}'))
    assert result.status == 2 and "\x1b" not in result.err and "\\x1b[2J" in result.err
