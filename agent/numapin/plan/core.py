"""The C core's two calls, typed. Everything that C trusts is checked here."""

from collections.abc import Mapping, Sequence
from itertools import chain
from operator import gt
from typing import Any, NamedTuple

from numapin.model.errors import BadInput, HostCannot, likely, quoted
from numapin.model.request import POLICIES, RULES, Policy, Rule
from numapin.plan._core import ffi, lib

MAX_HINT_LISTS = 255


class Amount(NamedTuple):
    """How much of one thing is wanted, and how much each node has, in the order of `nodes`."""

    capacity: Sequence[int]
    free: Sequence[int]
    request: int


class Fit(NamedTuple):
    admit: bool
    preferred: bool
    optimal: bool
    nodes: tuple[int, ...]
    by_resource: Mapping[str, tuple[int, ...]]


class Hint(NamedTuple):
    """Bit n of the mask is the node with id n. None means any node."""

    mask: int | None
    preferred: bool


class Merged(NamedTuple):
    hint: Hint
    admit: bool
    optimal: bool


def _array(kind: str, values: Sequence[int], length: int, most: int, what: str) -> Any:
    try:
        if len(values) == length and min(values) >= 0 and max(values) <= most:
            return ffi.new(f"{kind}[]", list(values))
    except (TypeError, ValueError):
        pass
    raise BadInput(f"{what} must be {length} whole numbers from 0 to {most}")


def _ascending(nodes: Sequence[int]) -> list[int]:
    """Positions in order of node id, which is the order that the core works in."""
    if not nodes or len(set(nodes)) != len(nodes):
        raise BadInput("nodes must list at least one node id, and each only once")
    _array("int", nodes, len(nodes), lib.NP_MAX_NODES - 1, "nodes")
    return sorted(range(len(nodes)), key=nodes.__getitem__)


def _ordered(values: Sequence[Any], order: list[int], what: str) -> list[Any]:
    if not hasattr(values, "__len__") or len(values) != len(order):
        raise BadInput(f"{what} must have one entry for each of the {len(order)} nodes")
    return [values[index] for index in order]


def _distances(distances: Sequence[Sequence[int]] | None, order: list[int]) -> Any:
    if distances is None:
        return ffi.NULL
    rows = _ordered(distances, order, "distances")
    try:
        if order != sorted(order) or any(len(row) != len(order) for row in rows):
            rows = [_ordered(row, order, "each row of distances") for row in rows]
        return ffi.from_buffer("uint8_t[]", bytes(chain.from_iterable(rows)))
    except (TypeError, ValueError):
        raise BadInput("distances must be rows of whole numbers from 0 to 255") from None


def _rules(rule: Rule, policy: Policy, prefer_closest: bool, max_steps: int | None) -> Any:
    for what, value, choices in (("rule", rule, RULES), ("policy", policy, POLICIES)):
        if value not in choices:
            raise BadInput(f"unknown {what} {quoted(value)}", likely(str(value), choices))
    steps = lib.NP_DEFAULT_STEPS if max_steps is None else min(max(max_steps, 0), 1 << 60)
    fields = [RULES.index(rule), POLICIES.index(policy), bool(prefer_closest), steps]
    return ffi.new("struct np_rules *", fields)


def _check(status: int) -> None:
    if status == lib.NP_NO_MEMORY:
        raise HostCannot("the planner ran out of memory", "free some memory and try again")
    if status != lib.NP_OK:
        raise BadInput("the problem is outside the planner's limits")


def fit(
    nodes: Sequence[int],
    resources: Mapping[str, Amount | Sequence[Amount]],
    *,
    policy: Policy = "restricted",
    rule: Rule = "nested",
    distances: Sequence[Sequence[int]] | None = None,
    prefer_closest: bool = False,
    penalties: Sequence[int] | None = None,
    max_steps: int | None = None,
) -> Fit:
    """Choose nodes for every resource. A resource given as several amounts gets one node set."""
    order, count = _ascending(nodes), len(nodes)
    names: list[str] = []
    rows = []

    def column(kind: str, values: Sequence[int], most: int, what: str) -> Any:
        return _array(kind, _ordered(values, order, what), count, most, what)

    for name, given in resources.items():
        for amount in [given] if isinstance(given, Amount) else given:
            capacity = column("int64_t", amount.capacity, lib.NP_MAX_QUANTITY, f"{name}: capacity")
            free = column("int64_t", amount.free, lib.NP_MAX_QUANTITY, f"{name}: free")
            if any(map(gt, amount.free, amount.capacity)):
                raise BadInput(f"{name}: free is above capacity on some node")
            if type(amount.request) is not int or not 0 <= amount.request <= lib.NP_MAX_QUANTITY:
                raise BadInput(f"{name}: request must be a whole number from 0 to 2**52")
            if amount.request:
                if name not in names:
                    names.append(name)
                rows.append((capacity, free, amount.request, len(names) - 1))
    if len(rows) > lib.NP_MAX_AMOUNTS:
        raise BadInput(f"{len(rows)} kinds of resource", f"the limit is {lib.NP_MAX_AMOUNTS}")

    # A C struct does not keep alive the arrays that it points to, so each has a name here.
    matrix, amounts = _distances(distances, order), ffi.new("struct np_amount[]", rows)
    penalty = ffi.NULL
    if penalties is not None:
        penalty = column("uint32_t", penalties, lib.NP_MAX_PENALTY, "penalties")
    verdict, uses = ffi.new("struct np_verdict *"), ffi.new("uint32_t[]", count)
    _check(
        lib.np_fit(
            ffi.new("struct np_machine *", [count, matrix]),
            _rules(rule, policy, prefer_closest, max_steps),
            ffi.new("struct np_request *", [len(rows), amounts, penalty]),
            verdict,
            uses,
        )
    )
    used = {nodes[index]: bits for index, bits in zip(order, uses, strict=True) if bits}
    by_resource = {
        name: tuple(node for node, bits in used.items() if bits >> bit & 1)
        for bit, name in enumerate(names)
    }
    return Fit(verdict.admit, verdict.preferred, verdict.optimal, tuple(used), by_resource)


def merge(
    nodes: Sequence[int],
    hints: Mapping[str, Sequence[Hint] | None],
    *,
    policy: Policy = "restricted",
    rule: Rule = "nested",
    distances: Sequence[Sequence[int]] | None = None,
    prefer_closest: bool = False,
    max_steps: int | None = None,
) -> Merged:
    """Merge each resource's hints. None is no preference; an empty list, no way to fit."""
    order = _ascending(nodes)
    if len(hints) > MAX_HINT_LISTS:
        raise BadInput(f"{len(hints)} resources have hints", f"the limit is {MAX_HINT_LISTS}")
    lists = [given or [Hint(None, given is None)] for given in hints.values()]
    flat = list(chain.from_iterable(lists))
    masks = [sum(1 << node for node in nodes), *(0 if m is None else m for m, _ in flat)]
    if any(type(mask) is not int or mask >> lib.NP_MAX_NODES for mask in masks):
        raise BadInput(f"a mask must be null, or a whole number below 2**{lib.NP_MAX_NODES}")
    words = (max(masks).bit_length() + 63) // 64
    packed = ffi.new(
        "uint64_t[]", [m >> 64 * i & (1 << 64) - 1 for m in masks for i in range(words)]
    )
    counts = ffi.new("int[]", [len(one) for one in lists])
    any_node = ffi.new("bool[]", [mask is None for mask, _ in flat])
    preferred = ffi.new("bool[]", [bool(flag) for _, flag in flat])
    fields = [words, packed, len(lists), counts, packed + words, any_node, preferred]
    matrix = _distances(distances, order)
    verdict, best = ffi.new("struct np_verdict *"), ffi.new("uint64_t[]", words)
    _check(
        lib.np_merge(
            ffi.new("struct np_machine *", [len(nodes), matrix]),
            _rules(rule, policy, prefer_closest, max_steps),
            ffi.new("struct np_hints *", fields),
            verdict,
            best,
        )
    )
    mask = sum(word << 64 * index for index, word in enumerate(best))
    return Merged(Hint(mask or None, verdict.preferred), verdict.admit, verdict.optimal)
