"""The runtime's side of NRI, for tests and for timing. The lab has a real containerd."""

from numapin.integrations.kubernetes import ttrpc
from numapin.integrations.kubernetes.protobuf import Message, field


def pod(name, cgroup, resources=b"", **annotations):
    entries = (field(6, field(1, f"numapin.io/{k}"), field(2, v)) for k, v in annotations.items())
    return b"".join(
        [
            field(1, name),
            field(2, name),
            field(4, "default"),
            *entries,
            field(8, resources, field(3, cgroup)),
        ]
    )


def container(name, cpus, memory=200 << 20):
    resources = field(1, field(1, field(1, memory))) + field(
        2, field(1, field(1, int(cpus * 1024)))
    )
    return field(1, f"id-{name}") + field(3, name) + field(11, field(3, resources))


class Runtime:
    def __init__(self, connection):
        self.connection, self.reader, self.frames = connection, ttrpc.Reader(), []
        self.registration = ttrpc.read_request(self._next().body)

    def _next(self):
        while not self.frames:
            data = self.connection.recv(1 << 16)
            assert data, "the plugin hung up"
            self.frames += self.reader.feed(data)
        return self.frames.pop(0)

    def call(self, method, payload=b""):
        """The failure, if any, and the reply."""
        body = ttrpc.request("nri.pkg.api.v1alpha1.Plugin", method, payload)
        self.connection.sendall(ttrpc.Frame(ttrpc.PLUGIN, 1, ttrpc.REQUEST, body).encode())
        reply = self._next().body
        return ttrpc.failure_in(reply), Message(reply).message(2)
