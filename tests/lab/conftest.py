"""One guest at a time, one boot for each shape, and a clean guest for each test."""

import pytest

from tests.lab.host import Host
from tests.lab.shapes import SHAPES


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("shapes")
    metafunc.parametrize("shape", marker.args if marker else ["two-node"])


def pytest_collection_modifyitems(items):
    def place(item):
        shape = getattr(item, "callspec", None) and item.callspec.params.get("shape")
        return list(SHAPES).index(shape) if "lab" in item.fixturenames else -1

    items.sort(key=place)


@pytest.fixture(scope="session")
def lab(pytestconfig):
    current = {}

    def stop():
        if current.pop("booted", False):
            current["host"].stop()

    def use(shape):
        if current.get("shape") != shape:
            stop()
            current.update(
                shape=None, host=Host(SHAPES[shape]), booted=not Host(SHAPES[shape]).pid()
            )
            with pytestconfig.pluginmanager.getplugin(
                "capturemanager"
            ).global_and_fixture_disabled():
                print()
                current["host"].start()
            current["host"].prepare()
            current["shape"] = shape
        return current["host"]

    yield use
    stop()


@pytest.fixture
def host(lab, shape):
    guest = lab(shape)
    yield guest
    guest.clean()
