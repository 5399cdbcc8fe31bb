"""The JSON Lines that `numapin fit` and `numapin merge` read: one problem on each line."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numapin.inputs.documents import parse_json
from numapin.model.errors import BadInput
from numapin.model.request import Rule
from numapin.plan.core import Amount, Hint, fit, merge

Json = dict[str, Any]


def _typed(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise BadInput(f"{what} must be {'a list' if kind is list else 'an object'}")
    return value


def _common(case: Json, rule: Rule) -> Json:
    if not all(type(node) is int for node in _typed(case.get("nodes"), list, "nodes")):
        raise BadInput("nodes must be a list of node ids")
    distances = case.get("distances")
    return {
        "rule": rule,
        "policy": case.get("policy", "restricted"),
        "distances": None if distances is None else _typed(distances, list, "distances"),
        "prefer_closest": bool(case.get("prefer_closest")),
    }


def _amount(name: str, entry: Any) -> Amount:
    _typed(entry, dict, name)
    capacity, free = (_typed(entry.get(k), list, f"{name}: {k}") for k in ("capacity", "free"))
    return Amount(capacity, free, entry.get("request"))


def answer_fit(case: Json, rule: Rule) -> Json:
    settings = _common(case, rule)
    memory, devices = (_typed(case.get(key) or {}, dict, key) for key in ("memory", "devices"))
    pools = [_amount(name, entry) for name, entry in devices.items()]
    resources = {
        "cpu": [] if case.get("cpu") is None else [_amount("cpu", case["cpu"])],
        "memory": [_amount(name, entry) for name, entry in memory.items()],
        **{f"device {name}": [pool] for name, pool in zip(devices, pools, strict=True)},
    }
    unneeded = [pool.free for pool in pools if pool.request == 0]
    spare = [sum(map(bool, column)) for column in zip(*unneeded, strict=False)]
    answer = fit(case["nodes"], resources, penalties=spare or None, **settings)
    return {key: getattr(answer, key) for key in ("admit", "preferred", "optimal", "nodes")}


def _hints(name: str, entry: Any) -> list[Hint] | None:
    if entry is None:
        return None
    if not all(isinstance(hint, list) and len(hint) == 2 for hint in _typed(entry, list, name)):
        raise BadInput(f"{name}: each hint must be [mask, preferred]")
    return [Hint(*hint) for hint in entry]


def answer_merge(case: Json, rule: Rule) -> Json:
    settings = _common(case, rule)
    hints = {
        f"{index}/{name}": _hints(name, entry)
        for index, provider in enumerate(_typed(case.get("providers"), list, "providers"))
        for name, entry in _typed(provider or {}, dict, "a provider").items()
    }
    return merge(case["nodes"], hints, **settings)._asdict()


def answers(
    source: str, lines: Iterable[str], answer: Callable[[Json, Rule], Json], rule: Rule
) -> Iterator[Json]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            case = _typed(parse_json(line), dict, "a line")
            result = answer(case, rule)
        except BadInput as error:
            hint = error.hint or "docs/api.md shows the form of a line"
            raise BadInput(f"{source}:{number}: {error.message}", hint) from error
        yield {"id": case["id"], **result} if "id" in case else result
