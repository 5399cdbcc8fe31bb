"""Claims as JSON. A new field needs no migration, and one that we do not know is kept."""

import json
from functools import lru_cache
from typing import Any

from numapin.ledger.records import plain
from numapin.model.claim import Claim, UnknownField
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.model.placement import Cell, DeviceGrant, MemoryGrant, Placement, Rank
from numapin.model.request import Request

VERSION = 1

Place = tuple[str | int, ...]
Data = dict[str, Any]


class _Reader:
    """Reads one claim, and collects the fields that it does not know."""

    def __init__(self) -> None:
        self.unknown: list[UnknownField] = []

    def _fields(self, record: Any, data: Data, at: Place) -> Data:
        known = {}
        for key, value in data.items():
            if key in record._fields and key not in ("pids", "is_new", "unknown"):
                known[key] = tuple(value) if isinstance(value, list) else value
            else:
                self.unknown.append(((*at, key), value))
        return known

    def _each(self, data: Data, key: str, at: Place) -> list[tuple[Data, Place]]:
        return [(one, (*at, key, index)) for index, one in enumerate(data.get(key, ()))]

    def _request(self, data: Data, at: Place) -> Request:
        request = Request(**self._fields(Request, data, at))
        return request._replace(
            hugepages={int(size): amount for size, amount in request.hugepages.items()},
            containers=tuple(self._request(*one) for one in self._each(data, "containers", at)),
            own_cpus=IdSet.parse(data.get("own_cpus", "")),
            own_mems=IdSet.parse(data.get("own_mems", "")),
        )

    def _cell(self, data: Data, at: Place) -> Cell:
        return Cell(**self._fields(Cell, data, at))._replace(
            vcpus=IdSet.parse(data["vcpus"]),
            pins=tuple((vcpu, cpu) for vcpu, cpu in data["pins"]),
            shared=IdSet.parse(data["shared"]),
        )

    def _rank(self, data: Data, at: Place) -> Rank:
        ids = {key: IdSet.parse(data[key]) for key in ("cpus", "mems")}
        return Rank(**self._fields(Rank, data, at) | ids)

    def _placement(self, data: Data, at: Place) -> Placement:
        memory, devices = self._each(data, "memory", at), self._each(data, "devices", at)
        return Placement(**self._fields(Placement, data, at))._replace(
            cpus=IdSet.parse(data["cpus"]),
            mems=IdSet.parse(data["mems"]),
            memory=tuple(MemoryGrant(**self._fields(MemoryGrant, *one)) for one in memory),
            devices=tuple(DeviceGrant(**self._fields(DeviceGrant, *one)) for one in devices),
            containers=tuple(self._placement(*one) for one in self._each(data, "containers", at)),
            cells=tuple(self._cell(*one) for one in self._each(data, "cells", at)),
            emulator=IdSet.parse(data.get("emulator", "")),
            ranks=tuple(self._rank(*one) for one in self._each(data, "ranks", at)),
            idle=IdSet.parse(data.get("idle", "")),
            shared=IdSet.parse(data.get("shared", "")),
        )

    def claim(self, data: Data) -> Claim:
        claim = Claim(**self._fields(Claim, data, ()))._replace(
            request=self._request(data["request"], ("request",)),
            placement=self._placement(data["placement"], ("placement",)),
            replaces=_Reader().claim(data["replaces"]) if data.get("replaces") else None,
        )
        return claim._replace(unknown=tuple(self.unknown))


def _data(claim: Claim) -> Data:
    data: Data = plain(claim._replace(replaces=None, pids=(), is_new=False, unknown=()))
    if claim.replaces:
        data["replaces"] = _data(claim.replaces)
    for (*steps, key), value in claim.unknown:
        holder: Any = data
        for step in steps:
            holder = holder[step]
        holder[key] = value
    return data


def encode(claim: Claim) -> str:
    return json.dumps({"version": VERSION, **_data(claim)})


@lru_cache(maxsize=256)  # each step of a claim looks at every other exclusive claim
def decode(text: str) -> Claim:
    """Raises ValueError for damage. A later version is no damage, and must not be set aside."""
    try:
        data = json.loads(text)
        if (version := data.pop("version")) <= VERSION:
            return _Reader().claim(data)
    except Exception as error:
        raise ValueError(f"not a claim: {error}") from error
    raise HostCannot(
        f"the ledger has a claim of version {version}, and this numapin reads up to {VERSION}",
        "upgrade numapin",
    )
