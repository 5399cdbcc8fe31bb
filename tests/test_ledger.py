"""The ledger by itself. tests/sim/test_recovery.py has it under running workloads."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from numapin.host.tree import Folder
from numapin.ledger import codec, opening
from numapin.ledger.folders import Folders
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.model.placement import DeviceGrant, MemoryGrant, Placement
from numapin.model.request import Request

NO_HOST = Folder("/nonexistent")


def claim(name, cpus, exclusive=True, devices=()):
    grants = tuple(DeviceGrant(address, "pool", 0, "0000:01:00.0", 1) for address in devices)
    placement = Placement(
        name, exclusive, IdSet.parse(cpus), IdSet(1), (MemoryGrant(0, 0, 100),), grants
    )
    return Claim(
        Request(name, 1000), placement, "active", "process", cgroup=f"/numapin_shared/{name}"
    )


def writing(folders, events=None):
    return opening.writing(folders, NO_HOST, ([] if events is None else events).append)


def read_claims(folders):
    return opening.read_claims(folders, NO_HOST)


@pytest.fixture
def folders(tmp_path):
    return Folders(str(tmp_path / "state ?#%"), str(tmp_path / "run"))


def test_a_claim_survives_encoding():
    plain = claim("a", "1-2", devices=["0000:01:00.1"])
    request = Request(
        "a", hugepages={1 << 21: 1 << 22}, near=("eth0",), options={"full-pcpus-only": False}
    )
    rich = plain._replace(
        request=request._replace(containers=(request,)),
        placement=plain.placement._replace(containers=(plain.placement,), notes=("remote",)),
        undo={"settings": {"cpu.max": ""}},
        unmovable_irqs=(30,),
        replaces=plain,
    )
    assert [codec.decode(codec.encode(one)) for one in (plain, rich)] == [plain, rich]


def test_unknown_fields_at_any_depth_survive_a_rewrite():
    data = json.loads(codec.encode(claim("a", "1-2", devices=["vf"])))
    placement = data["placement"]
    for record in (
        data,
        data["request"],
        placement,
        placement["memory"][0],
        placement["devices"][0],
    ):
        record["later"] = {"list": [1, None]}
    rewritten = codec.encode(codec.decode(json.dumps(data))._replace(degraded="offline"))
    assert json.loads(rewritten) == data | {"degraded": "offline"}


@pytest.mark.parametrize("second", [claim("b", "2-3"), claim("b", "5", devices=["vf"])])
def test_a_double_grant_is_refused_and_not_blamed_on_the_disk(folders, second):
    first = claim("a", "1-2", devices=["vf"])
    with pytest.raises(HostCannot, match="twice") as caught, writing(folders) as ledger:
        ledger.put(first)
        ledger.put(second)
    assert "space" not in caught.value.hint
    assert read_claims(folders) == [first] and ledger.public.names() == ["a"]


def test_both_grants_of_a_transition_are_held(folders):
    moving = claim("a", "3-4")._replace(state="claiming", replaces=claim("a", "1-2"))
    with pytest.raises(HostCannot, match="twice"), writing(folders) as ledger:
        ledger.put(moving)
        ledger.put(claim("b", "1"))


def test_a_mistake_in_a_query_does_not_set_the_ledger_aside(folders):
    with pytest.raises(HostCannot, match="no such table") as caught, writing(folders) as ledger:
        ledger.put(claim("a", "1"))
        ledger.db.execute("SELECT * FROM clames")
    assert "a fault in numapin" in caught.value.hint
    assert not list(Path(folders.state_dir).glob("*damaged*"))


def test_a_full_run_folder_is_named_and_nothing_is_recorded(folders):
    (copies := Path(folders.run_dir, "claims")).mkdir(parents=True)
    (copies / ".a.json.new").mkdir()  # which cannot be written either, even by root
    with (
        pytest.raises(HostCannot, match=f"cannot write {copies}/a.json"),
        writing(folders) as ledger,
    ):
        ledger.put(claim("a", "1"))
    assert read_claims(folders) == []


def test_light_claims_are_summed_and_cgroups_overlap_by_whole_names(folders):
    with writing(folders) as ledger:
        for one in (claim("a", "0-7", False), claim("ab", "0-7", False), claim("c", "1")):
            ledger.put(one)
        assert [one.name for one in ledger.heavy_claims()] == ["c"]
        assert ledger.light_holding()[3:5] == ((MemoryGrant(0, 0, 200),), (IdSet(255),))
        assert [one.name for one in ledger.overlapping("/numapin_shared/a/inner")] == ["a"]
        assert len(ledger.overlapping("/numapin_shared")) == 3 and not ledger.overlapping("/numa")


def test_only_light_claims_whose_list_is_stale_are_read(folders):
    lists = {"wide": "0-3", "narrowed": "0-1", "unlisted": None}
    with writing(folders) as ledger:
        for name, listed in lists.items():
            settings = {"cpuset.cpus": listed} if listed else {}
            ledger.put(claim(name, "0-3", False)._replace(settings=settings))

        def stale(avoid):
            found = ledger.light_claims_to_relist(IdSet.parse("0-7"), IdSet.parse(avoid))
            return [one.name for one in found]

        assert stale("") == stale("6") == ["narrowed"]
        assert (stale("2-3"), stale("3")) == (["wide"], ["narrowed", "wide"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:5000],
        lambda data: b'{}"' * 99,
        lambda data: data.replace(b'"request"', b'"req\0est"'),
    ],
    ids=["empty", "truncated", "overwritten", "one byte"],
)
def test_a_damaged_ledger_is_rebuilt(folders, damage):
    with writing(folders) as ledger:
        ledger.put(claim("a", "1-2"))
    file, events = Path(folders.ledger_file), []
    file.write_bytes(data := damage(file.read_bytes()))
    assert read_claims(folders) == [claim("a", "1-2")]
    with writing(folders, events) as ledger:
        assert ledger.claims() == [claim("a", "1-2")]
    assert ("is kept as" in events[0].message) == bool(data)
    assert events[1].message == "recovered from their copies: a"


def test_a_newer_ledger_or_claim_is_left_alone(folders):
    with writing(folders) as ledger:
        ledger.put(claim("a", "1"))
    with closing(sqlite3.connect(folders.ledger_file, isolation_level=None)) as db:
        for change, version in (
            ("UPDATE claims SET claim = json_set(claim, '$.version', 7)", 7),
            ("PRAGMA user_version = 99", 99),
        ):
            db.execute(change)
            before = Path(folders.ledger_file).read_bytes()
            with pytest.raises(HostCannot, match=f"version {version}"), writing(folders):
                pass
            assert Path(folders.ledger_file).read_bytes() == before
