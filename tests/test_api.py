"""The API's reading routes, on a socket of the test's own. The lab has those that change things."""

import http.client
import json
import re
import socket
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from numapin.enforce.live import LiveHost
from numapin.lifecycle.site import Site
from numapin.model.config import Config
from numapin.service.api import Server
from numapin.service.daemon import Daemon
from numapin.service.routes import ROUTES
from numapin.service.state import DaemonState


@pytest.fixture
def call(tmp_path):
    server = Server(
        DaemonState(Site(LiveHost(), None, str(tmp_path)), Config()), str(tmp_path / "api.sock")
    )

    def request(method, path, body=None):
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(tmp_path / "api.sock"))
        connection.request(method, path, body)
        reply = connection.getresponse()
        return reply.status, json.load(reply)

    yield request
    server.stop()


def test_reading_routes(call):
    assert call("GET", "/healthz") == (200, {"ok": True, "error": None})
    assert call("GET", "/configz")[1]["config"]["topology"]["policy"] == "restricted"
    assert call("GET", "/v1/topology")[1]["nodes"]
    planned = call("POST", "/v1/plan", json.dumps([{"cpus": "100m"}, {"cpus": 9999}]))[1]
    assert [workload["admit"] for workload in planned["workloads"]] == [True, False]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("GET", "/nothing", None, 404, "no such route"),
        ("GET", "/v1/workloads/absent", None, 400, "no workload is named"),
        ("POST", "/v1/plan", "{", 400, "not valid JSON"),
        ("POST", "/v1/plan", "[" * 100_000, 400, "nested too deeply"),
        ("POST", "/v1/plan", '{"cpu": 1}', 400, "body: cpu: unknown key"),
        ("POST", "/v1/plan", json.dumps([{"cpus": 1}] * 101), 400, "from 1 to 100"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_requests(call, method, path, body, status, message):
    reply = call(method, path, body)
    assert reply[0] == status and message in reply[1]["error"]


def test_the_description_lists_exactly_the_routes(call):
    paths = call("GET", "/openapi.json")[1]["paths"]
    described = {
        (method.upper(), path) for path in paths for method in paths[path] if method != "parameters"
    }
    assert described == set(ROUTES)


def test_alerts_and_the_manual_name_real_metrics():
    project = Path(__file__).parents[1]
    source = files("numapin.service").joinpath("metrics.py").read_text()
    real = {"numapin_" + name for name in re.findall(r'(?:_gauge\(\s*"|"numapin_)(\w+)"', source)}
    rules = yaml.safe_load((project / "packaging/alerts.yml").read_text())["groups"][0]["rules"]

    def named(text):
        return {name.removesuffix("_total") for name in re.findall(r"\bnumapin_[a-z_]+\b", text)}

    assert named(" ".join(rule["expr"] for rule in rules)) <= real
    assert named((project / "docs/service.md").read_text()) == real


def test_a_reload_to_a_busy_metrics_port_keeps_the_old_listener(server):
    with (
        socket.create_server(("127.0.0.1", 0)) as busy,
        socket.create_server(("127.0.0.1", 0)) as free,
    ):
        ports = [one.getsockname()[1] for one in (free, busy)]
        free.close()
        daemon = Daemon(server.site, Config())
        for port in ports:
            server.configure(f'[service]\nmetrics-address = "127.0.0.1:{port}"')
            daemon.reload()
        connection = http.client.HTTPConnection("127.0.0.1", ports[0])
        connection.request("GET", "/metrics")
        assert b"numapin_config_valid 0" in connection.getresponse().read()
    daemon.metrics.stop()
