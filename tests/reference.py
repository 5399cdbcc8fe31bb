"""fit and merge by exhaustion, straight from the rules in docs/algorithm.md."""

from itertools import combinations, product


def _holds(amounts, nodes, column):
    return all(sum(getattr(a, column)[n] for n in nodes) >= a.request for a in amounts)


def _nested(sets):
    return all(a <= b or b <= a for a, b in combinations(sets, 2))


def fit(count, resources, policy, rule, distances, prefer_closest, penalties):
    """Returns admit, preferred, and each resource's nodes."""
    subsets = [frozenset(c) for k in range(1, count + 1) for c in combinations(range(count), k)]
    by_distance = distances and (
        rule == "nested" or (prefer_closest and policy != "single-numa-node")
    )

    def cost(nodes):
        distance = sum(distances[a][b] for a in nodes for b in nodes) if by_distance else 0
        penalty = sum(penalties[n] for n in nodes) if penalties and rule == "nested" else 0
        return len(nodes), distance, penalty, sum(1 << n for n in nodes)

    everything = [amount for amounts in resources.values() for amount in amounts]
    covers = [nodes for nodes in subsets if _holds(everything, nodes, "free")]
    if not covers:
        return False, False, {}
    options = []
    for amounts in resources.values():
        least = min(len(nodes) for nodes in subsets if _holds(amounts, nodes, "capacity"))
        options.append([s for s in subsets if len(s) == least and _holds(amounts, s, "free")])
    preferred = [
        sets
        for sets in product(*options)
        if (_nested(sets) if rule == "nested" else len(set(sets)) == 1)
        and (policy != "single-numa-node" or max(map(len, sets)) == 1)
    ]
    if preferred and policy != "none":
        best = min(
            preferred, key=lambda sets: [cost(s) for s in sorted(sets, key=len, reverse=True)]
        )
        return True, True, dict(zip(resources, best, strict=True))
    if policy in ("none", "best-effort"):
        return True, False, dict.fromkeys(resources, min(covers, key=cost))
    return False, False, {}


def merge(nodes, hints, policy, rule, distances, prefer_closest):
    """Returns the hint, and admit."""
    if policy == "none":
        return (None, False), True
    machine, single = sum(1 << node for node in nodes), policy == "single-numa-node"
    lists = [given or [(None, given is None)] for given in hints.values()]
    if single:
        lists = [
            [(m, p) for m, p in one if p and (m is None or m.bit_count() == 1)] for one in lists
        ]
    widths = [min((m.bit_count() for m, _ in one if m is not None), default=0) for one in lists]
    target = max(widths, default=0) if rule == "kubelet" else 0
    results = set()
    for choice in product(*lists):
        masks, common = [mask for mask, _ in choice if mask is not None], machine
        for mask in masks:
            common &= mask
        agree = all(
            a & b in (a, b) if rule == "nested" else a == b for a, b in combinations(masks, 2)
        )
        if common:
            results.add((common, agree and all(flag for _, flag in choice)))

    def cost(hint):
        mask, preferred = hint
        width, inside = mask.bit_count(), [i for i, node in enumerate(nodes) if mask >> node & 1]
        closest = distances and prefer_closest and rule == "kubelet" and not single
        distance = sum(distances[a][b] for a in inside for b in inside) if closest else 0
        return (
            not preferred,
            (0, width) if preferred else (width > target, abs(width - target)),
            distance,
            mask,
        )

    mask, preferred = min(results, key=cost, default=(machine, False))
    hidden = single and rule == "kubelet" and mask == machine
    return (None if hidden else mask, preferred), preferred or policy == "best-effort"
