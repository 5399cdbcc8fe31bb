"""Claims as JSON. A field at its default is left out, so adding one needs no migration."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from numapin.model.claim import Claim
from numapin.model.idset import IdSet
from numapin.model.placement import Cell, DeviceGrant, MemoryGrant, Placement
from numapin.model.request import Request

VERSION = 1


def _plain(value: Any) -> Any:
    if isinstance(value, IdSet):
        return str(value)
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        fields = value._asdict().items()
        return {k: _plain(v) for k, v in fields if k not in defaults or v != defaults[k]}
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, tuple | list) else value


def _tuples(data: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}


def _request(data: dict[str, Any]) -> Request:
    request = Request(**_tuples(data))
    return request._replace(
        hugepages={int(size): amount for size, amount in request.hugepages.items()},
        containers=tuple(map(_request, data.get("containers", ()))),
    )


def _cell(data: dict[str, Any]) -> Cell:
    return Cell(**data)._replace(
        vcpus=IdSet.parse(data["vcpus"]),
        pins=tuple((vcpu, cpu) for vcpu, cpu in data["pins"]),
        shared=IdSet.parse(data["shared"]),
    )


def _placement(data: dict[str, Any]) -> Placement:
    return Placement(**_tuples(data))._replace(
        cpus=IdSet.parse(data["cpus"]),
        mems=IdSet.parse(data["mems"]),
        memory=tuple(MemoryGrant(**grant) for grant in data.get("memory", ())),
        devices=tuple(DeviceGrant(**grant) for grant in data.get("devices", ())),
        containers=tuple(map(_placement, data.get("containers", ()))),
        cells=tuple(map(_cell, data.get("cells", ()))),
        emulator=IdSet.parse(data.get("emulator", "")),
    )


def encode(claim: Claim) -> str:
    return json.dumps({"version": VERSION, **_plain(claim)})


@lru_cache(maxsize=256)  # each step of a claim looks at every other exclusive claim
def decode(text: str) -> Claim:
    """Raises ValueError for anything that `encode` did not write."""
    try:
        data = _tuples(json.loads(text))
        if data.pop("version") != VERSION:
            raise ValueError("a claim of another version")
        parts = {"request": _request(data["request"]), "placement": _placement(data["placement"])}
        return Claim(**(data | parts))
    except Exception as error:
        raise ValueError(f"not a claim: {error}") from error
