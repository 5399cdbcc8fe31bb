"""Chooses CPUs, once the nodes are settled."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from numapin.model.idset import IdSet
from numapin.model.machine import Core
from numapin.model.request import ACROSS_CORES, ACROSS_NODES, BY_L3, BY_SOCKET, FULL_CORES

T = TypeVar("T")


class Slot(NamedTuple):
    """A core with free threads."""

    core: Core
    free: IdSet
    size: int
    whole: bool


def free_slots(cores: Iterable[Core], free: IdSet, options: Collection[str]) -> list[Slot]:
    slots = [
        Slot(core, threads, len(threads), threads == core.cpus)
        for core in cores
        if core.cpus.mask & free.mask and (threads := core.cpus & free)
    ]
    return [slot for slot in slots if slot.whole or FULL_CORES not in options]


def level(room: Sequence[int], amount: int) -> list[int]:
    """Splits an amount as evenly as each one's room allows; what does not fit is left out."""
    shares = [0] * len(room)
    order = sorted(range(len(room)), key=lambda i: (room[i], -i))
    for done, index in enumerate(order):
        shares[index] = min(room[index], amount // (len(room) - done))
        amount -= shares[index]
    return shares


def exact_sum(items: Sequence[T], size: Callable[[T], int], total: int) -> list[T] | None:
    """Items whose sizes add up to exactly `total`, the earlier ones for choice."""
    reachable = [1]  # bit n: the items from here on can make n
    for item in reversed(items):
        reachable.append(reachable[-1] | reachable[-1] << size(item))
    if not reachable.pop() >> total & 1:
        return None
    chosen = []
    for item in items:
        rest = reachable.pop()
        if size(item) <= total and rest >> (total - size(item)) & 1:
            chosen.append(item)
            total -= size(item)
    return chosen


def _room(slots: Iterable[Slot]) -> int:
    return sum(slot.size for slot in slots)


def _grouped(slots: Iterable[Slot], key: Callable[[Core], object]) -> list[list[Slot]]:
    groups: dict[object, list[Slot]] = {}
    for slot in slots:
        groups.setdefault(key(slot.core), []).append(slot)
    return list(groups.values())


def _fewest(groups: list[list[Slot]], count: int, room: Callable[[list[Slot]], int]) -> list[Slot]:
    """The slots of the fewest groups that hold `count`: the largest, then the tightest fit."""
    left = sorted(groups, key=lambda group: -room(group))
    chosen: list[Slot] = []
    while count > 0 and left:
        enough = [group for group in left if room(group) >= count]
        group = min(enough, key=lambda g: (room(g), _room(g))) if enough else left[0]
        left.remove(group)
        chosen += group
        count -= room(group)
    return chosen


def _on_fewest_cores(slots: list[Slot], count: int, options: Collection[str]) -> IdSet | None:
    """Whole cores, from as few caches as hold them; an odd rest goes to a core already begun."""

    def whole_room(group: list[Slot]) -> int:
        return _room(slot for slot in group if slot.whole)

    in_whole_cores = count - count % max(slot.size for slot in slots) or count
    close = _fewest(_grouped(slots, lambda core: (core.node, core.l3)), in_whole_cores, whole_room)
    rank = {slot.free: index for index, slot in enumerate(close)}
    slots = sorted(slots, key=lambda slot: (-slot.size, rank.get(slot.free, len(rank))))
    if FULL_CORES in options:
        cores = exact_sum(slots, lambda slot: slot.size, count)
        return None if cores is None else IdSet.union(slot.free for slot in cores)
    cpus: list[int] = []
    caches = set()
    for index, slot in enumerate(slots):
        rest = count - len(cpus)
        if slot.size >= rest:
            last = min(
                (other for other in slots[index:] if other.size >= rest),
                key=lambda other: (other.size, other.core.l3 not in caches),
            )
            return IdSet.of([*cpus, *list(last.free)[:rest]])
        cpus += slot.free
        caches.add(slot.core.l3)
    return None


def _across_cores(slots: list[Slot], count: int) -> IdSet:
    slots = sorted(slots, key=lambda slot: not slot.whole)
    threads = sorted(
        (turn, index, cpu) for index, slot in enumerate(slots) for turn, cpu in enumerate(slot.free)
    )
    return IdSet.of(cpu for _, _, cpu in threads[:count])


def _pack(slots: list[Slot], count: int, options: Collection[str]) -> IdSet | None:
    if ACROSS_CORES in options:
        return _across_cores(slots, count)
    narrowed = [slots]
    if BY_L3 in options:
        narrowed.insert(0, _fewest(_grouped(slots, lambda core: core.l3), count, _room))
    return next(filter(None, (_on_fewest_cores(s, count, options) for s in narrowed)), None)


def _across_nodes(slots: list[Slot], count: int, options: Collection[str]) -> IdSet | None:
    """Evenly over the fewest nodes that allow it, or else as evenly as they all do."""
    step = max(slot.size for slot in slots) if FULL_CORES in options else 1
    nodes = sorted(_grouped(slots, lambda core: core.node), key=lambda group: -_room(group))
    splits = [
        level([_room(n) // step for n in nodes[:width]], count // step)
        for width in range(1, len(nodes) + 1)
    ]
    splits = [shares for shares in splits if sum(shares) * step == count]
    if not splits:
        return None
    shares = min(splits, key=lambda shares: max(max(shares) - min(shares), 1))
    parts = [
        _pack(n, share * step, options) for n, share in zip(nodes, shares, strict=False) if share
    ]
    return None if None in parts else IdSet.union(filter(None, parts))


def _cost(slots: list[Slot], cpus: IdSet, options: Collection[str]) -> tuple[int, ...]:
    """What the options ask for comes first, and then the fewest nodes, cores and sockets."""
    cores = [slot.core for slot in slots if slot.free.mask & cpus.mask]
    nodes, sockets, caches = (
        len({getattr(c, part) for c in cores}) for part in ("node", "socket", "l3")
    )
    return (
        sockets * (BY_SOCKET in options),
        -len(cores) * (ACROSS_CORES in options),
        caches * (BY_L3 in options),
        nodes,
        len(cores),
        sockets,
    )


def _pick(slots: list[Slot], count: int, options: Collection[str]) -> IdSet | None:
    nodes, sockets = (
        _grouped(slots, lambda core: core.node),
        _grouped(slots, lambda core: core.socket),
    )
    if len(nodes) == len(sockets) == 1:
        in_order = sorted(slots, key=lambda slot: slot.free.first)
        return _pack(in_order, count, options) if _room(slots) >= count else None
    wide = max(map(_room, nodes), default=count) < count
    if ACROSS_NODES in options and wide and (even := _across_nodes(slots, count, options)):
        return even
    regions = [*sorted(sockets, key=_room), _fewest(sockets, count, _room), slots]
    narrowed = (
        _fewest(_grouped(region, lambda core: core.node), count, _room) for region in regions
    )
    choices = {
        IdSet.union(slot.free for slot in choice): sorted(choice, key=lambda slot: slot.free.first)
        for choice in (*sorted(nodes, key=_room), *narrowed, *regions)
        if _room(choice) >= count
    }
    picks = filter(None, (_pack(choice, count, options) for choice in choices.values()))
    return min(picks, key=lambda cpus: _cost(slots, cpus, options), default=None)


def is_ideal(cores: Sequence[Core], free: IdSet, count: int, options: Collection[str]) -> bool:
    """Whether these CPUs can give what the options about caches and cores ask for."""
    slots = free_slots(cores, free, options)
    if BY_L3 in options:
        return max(map(_room, _grouped(slots, lambda core: core.l3)), default=0) >= count
    return ACROSS_CORES not in options or len(slots) >= count


def pick_cpus(
    cores: Sequence[Core], free: IdSet, count: int, options: Collection[str]
) -> IdSet | None:
    """`count` of the free CPUs, all of one kind and the fastest where that is possible."""
    slots = free_slots(cores, free, options)
    kinds = sorted(_grouped(slots, lambda core: core.kind), key=lambda group: group[0].core.kind)
    for candidates in (*kinds, slots) if len(kinds) > 1 else (slots,):
        if cpus := _pick(candidates, count, options):
            return cpus
    return None
