import sqlite3

import pytest

from numapin.ledger import codec
from numapin.ledger.store import read_claims, writing
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.model.placement import DeviceGrant, MemoryGrant, Placement
from numapin.model.request import Request


def claim(name, cpus, exclusive=True, devices=()):
    grants = tuple(DeviceGrant(address, "pool", 0, "0000:01:00.0", 1) for address in devices)
    placement = Placement(
        name, exclusive, IdSet.parse(cpus), IdSet(1), (MemoryGrant(0, 0, 100),), grants
    )
    return Claim(Request(name, 1000), placement, "active", "process", cgroup=f"/slice/{name}")


@pytest.fixture
def folders(tmp_path):
    return str(tmp_path / "state ?#%"), str(tmp_path / "run")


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
    )
    assert [codec.decode(codec.encode(one)) for one in (plain, rich)] == [plain, rich]


@pytest.mark.parametrize("second", [claim("b", "2-3"), claim("b", "5", devices=["vf"])])
def test_the_ledger_itself_refuses_a_double_grant(folders, second):
    first = claim("a", "1-2", devices=["vf"])
    with pytest.raises(HostCannot, match="UNIQUE"), writing(*folders) as (ledger, _):
        ledger.put(first)
        ledger.put(second)
    assert read_claims(*folders) == [first]


def test_light_claims_are_summed_and_cgroups_overlap_by_whole_names(folders):
    with writing(*folders) as (ledger, _):
        for one in (claim("a", "0-7", False), claim("ab", "0-7", False), claim("c", "1")):
            ledger.put(one)
        assert [one.name for one in ledger.heavy_claims()] == ["c"]
        assert ledger.light_holding()[3:5] == ((MemoryGrant(0, 0, 200),), (IdSet(255),))
        assert [one.name for one in ledger.overlapping("/slice/a/inner")] == ["a"]
        assert len(ledger.overlapping("/slice")) == 3 and not ledger.overlapping("/sli")


def test_only_light_claims_whose_list_is_stale_are_read(folders):
    lists = {"wide": "0-3", "narrowed": "0-1", "unlisted": None}
    with writing(*folders) as (ledger, _):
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
    with writing(*folders) as (ledger, _):
        ledger.put(claim("a", "1-2"))
    with open(f"{folders[0]}/ledger.sqlite", "r+b") as file:
        data = damage(file.read())
        file.seek(0)
        file.truncate()
        file.write(data)
    assert read_claims(*folders) == [claim("a", "1-2")]
    with writing(*folders) as (ledger, aside):
        assert ledger.claims() == [claim("a", "1-2")] and bool(aside) == bool(data)


def test_a_newer_ledger_is_left_alone(folders):
    with writing(*folders) as (ledger, _):
        ledger.db.execute("PRAGMA user_version = 99")
    with pytest.raises(HostCannot, match="version 99"), writing(*folders):
        pass
    assert sqlite3.connect(f"{folders[0]}/ledger.sqlite").execute(
        "PRAGMA user_version"
    ).fetchone() == (99,)
