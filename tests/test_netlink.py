"""What netlink can answer only now and then, and so cannot be provoked in the lab."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

from numapin.host import netlink
from numapin.model.errors import HostCannot


def test_an_interrupted_listing_is_made_again_but_not_for_ever(monkeypatch):
    route = Mock(**{"get_addr.return_value": []})
    monkeypatch.setattr(netlink, "route_socket", lambda: nullcontext(route))
    route.get_links.side_effect = [NetlinkDumpInterrupted(), []]
    assert netlink.Netlink().links() == {}
    route.get_links.side_effect = NetlinkDumpInterrupted()
    with pytest.raises(HostCannot, match="keep changing"):
        netlink.Netlink().links()


def test_a_namespace_that_cannot_be_listed_is_not_taken_for_empty(monkeypatch):
    route = Mock(**{"get_links.side_effect": NetlinkDumpInterrupted()})
    monkeypatch.setattr(netlink, "route_socket", lambda: nullcontext(route))
    monkeypatch.setattr(netlink, "_other_namespaces", lambda: ["/dev/null"])
    monkeypatch.setattr("ctypes.CDLL", lambda _: Mock(**{"setns.return_value": 0}))
    with pytest.raises(HostCannot, match="keep changing"):
        netlink.Netlink().stacked_elsewhere()
