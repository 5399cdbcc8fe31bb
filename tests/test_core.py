"""fit and merge, against the exhaustive reference."""

import random

import pytest

from numapin import Amount, BadInput, Hint, fit, merge
from numapin.model.request import POLICIES, RULES
from tests import reference


def random_distances(rng, count):
    group = rng.choice([None, 0, 2, 3, 4])
    if group is None:
        return None

    def distance(a, b):
        return (
            rng.randint(10, 40)
            if not group
            else 10
            if a == b
            else 12 + 9 * (a // group != b // group)
        )

    return [[distance(a, b) for b in range(count)] for a in range(count)]


def random_settings(rng, count):
    return {
        "policy": rng.choice(POLICIES),
        "rule": rng.choice(RULES),
        "distances": random_distances(rng, count),
        "prefer_closest": rng.random() < 0.5,
    }


def random_amount(rng, count, width):
    most = rng.choice([1, 2, 8, 100])
    capacity = [most if rng.random() < 0.8 else rng.randint(0, most) for _ in range(count)]
    free = [c if rng.random() < 0.6 else rng.randint(0, c) for c in capacity]
    return Amount(capacity, free, rng.randint(1, most * width))


def assert_as_reference(count, resources, settings):
    found = fit(range(count), resources, **settings)
    admit, preferred, sets = reference.fit(count, resources, **settings)
    assert found.optimal and (found.admit, found.preferred) == (admit, preferred), (
        resources,
        settings,
    )
    assert {name: set(nodes) for name, nodes in found.by_resource.items() if nodes} == sets, (
        resources,
        settings,
    )
    return found


@pytest.mark.parametrize("seed", range(10))
def test_fit_equals_the_reference(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(300):
        count = rng.randint(1, 7)
        resources = {
            f"r{r}": [
                random_amount(rng, count, rng.choice([1, 1, 2, 4]))
                for _ in range(rng.choice([1, 1, 2]))
            ]
            for r in range(rng.randint(1, 3))
        }
        penalties = rng.choice([None, [rng.randint(0, 2) for _ in range(count)]])
        found = assert_as_reference(
            count, resources, random_settings(rng, count) | {"penalties": penalties}
        )
        outcomes.add((found.admit, found.preferred, len(set(found.by_resource.values())) > 1))
    assert len(outcomes) == 4  # refused, fallback, equal sets and nested ones


@pytest.mark.parametrize("seed", range(24))
def test_fit_equals_the_reference_where_the_strong_bounds_take_over(seed):
    rng, count = random.Random(seed), 14

    def amount(width):
        return Amount(
            [20] * count,
            [rng.choice([20, rng.randint(8, 20)]) for _ in range(count)],
            20 * width - rng.randint(9, 19),
        )

    resources = {"outer": [amount(6) for _ in range(rng.randint(1, 3))]} | (
        {"inner": [amount(1)]} if seed % 2 else {}
    )
    settings = random_settings(rng, count) | {"policy": "best-effort", "rule": "nested"}
    assert_as_reference(
        count, resources, settings | {"penalties": [rng.randint(0, 3) for _ in range(count)]}
    )


@pytest.mark.parametrize("seed", range(10))
def test_merge_equals_the_reference(seed):
    rng = random.Random(seed)
    for _ in range(400):
        nodes = sorted(rng.sample(rng.choice([range(6), range(200)]), rng.randint(1, 5)))

        def hint(nodes=nodes):
            mask = sum(
                1 << node for node in (*nodes, 201) if rng.random() < (0.05 if node == 201 else 0.5)
            )
            return Hint(None if rng.random() < 0.08 else mask, rng.random() < 0.7)

        hints = {
            f"r{r}": None if rng.random() < 0.1 else [hint() for _ in range(rng.randint(0, 6))]
            for r in range(rng.randint(0, 4))
        }
        settings = random_settings(rng, len(nodes))
        found = merge(nodes, hints, **settings)
        assert (found.hint, found.admit) == reference.merge(nodes, hints, **settings), (
            nodes,
            hints,
            settings,
        )


def test_node_ids_may_be_sparse_and_in_any_order():
    cpus = Amount([4, 4, 4], [4, 4, 4], 8)
    distances = [[10, 30, 11], [30, 10, 30], [11, 30, 10]]
    assert fit([900, 7, 33], {"cpus": cpus}, distances=distances).nodes == (33, 900)


def test_1024_nodes():
    free = [3] * 1024
    free[500] = free[1023] = 4
    found = fit(
        range(1024),
        {"cpus": Amount([4] * 1024, free, 8), "gpu": Amount([1] * 1024, [0] * 1023 + [1], 1)},
    )
    assert found == (True, True, True, (500, 1023), {"cpus": (500, 1023), "gpu": (1023,)})


def test_a_search_cut_short_is_never_called_proven():
    rng = random.Random(0)
    amounts = [Amount([9] * 64, [rng.randint(0, 9) for _ in range(64)], 60) for _ in range(3)]
    resources = {str(n): amount for n, amount in enumerate(amounts)}
    found = fit(range(64), resources, policy="best-effort", max_steps=10)
    assert found.admit and not found.optimal
    assert all(sum(amount.free[node] for node in found.nodes) >= 60 for amount in amounts)
    possible = {"cpus": Amount([9] * 64, [9] * 64, 60)}
    assert fit(range(64), possible).admit and not fit(range(64), possible, max_steps=0).optimal


@pytest.mark.parametrize(
    ("nodes", "amount", "settings", "message"),
    [
        ([], Amount([], [], 1), {}, "at least one"),
        ([0, 0], Amount([1, 1], [1, 1], 1), {}, "only once"),
        ([1024], Amount([1], [1], 1), {}, "0 to 1023"),
        ([0], Amount([1, 1], [1], 1), {}, "capacity must have one entry"),
        ([0], Amount([1], [2], 1), {}, "above capacity"),
        ([0], Amount([1], [-1], 1), {}, "free must be"),
        ([0], Amount([1], [0.5], 1), {}, "free must be"),
        ([0], Amount([1], [1], 1 << 60), {}, "request must be"),
        ([0], Amount([1], [1], 1), {"distances": [[300]]}, "0 to 255"),
        ([0], Amount([1], [1], 1), {"distances": [[1, 2]]}, "each row"),
        ([0], Amount([1], [1], 1), {"policy": "strict"}, "unknown policy"),
    ],
)
def test_nothing_unchecked_reaches_c(nodes, amount, settings, message):
    with pytest.raises(BadInput, match=message):
        fit(nodes, {"cpus": amount}, **settings)
