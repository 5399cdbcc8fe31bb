"""One guest at a time, one boot for each shape, and a clean guest for each test."""

from contextlib import ExitStack

import pytest

from tests.lab import paths
from tests.lab.host import Host
from tests.lab.shapes import SHAPES

IN_CI = ("lived-in", "two-node")  # one for each core. A test on any other guest is slow


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("shapes")
    shapes = marker.args if marker else ["lived-in"]
    cases = [pytest.param(one, marks=() if one in IN_CI else pytest.mark.slow) for one in shapes]
    metafunc.parametrize("shape", cases)


def pytest_collection_modifyitems(items):
    def place(item):
        shape = getattr(item, "callspec", None) and item.callspec.params.get("shape")
        return list(SHAPES).index(shape) if "lab" in item.fixturenames else -1

    items.sort(key=place)


@pytest.fixture(scope="session")
def lab(pytestconfig):
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")
    running = {}

    def use(shape):
        if shape not in running:
            running.clear()
            guest.close()
            with capture.global_and_fixture_disabled():
                print()
                running[shape] = guest.enter_context(Host(SHAPES[shape]).running())
        return running[shape]

    with ExitStack() as guest:
        yield use


@pytest.fixture
def host(lab, shape):
    """On the lived-in guest, a test also fails if any neighbour has lost something."""
    guest = lab(shape)
    yield guest
    guest.clean()
    assert not guest.neighbours_losses()


@pytest.fixture
def networked(host):
    """The host, with the paths of paths.py."""
    try:
        host.run(paths.BUILD)
        yield host
    finally:
        host.run(paths.DISMANTLE)
