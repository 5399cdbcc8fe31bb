"""A real kubelet and containerd in a guest, and a real API server on this machine's loopback."""

import base64
import hashlib
import io
import json
import shutil
import ssl
import subprocess
import tarfile
import time
import urllib.request
from contextlib import contextmanager

import pytest
import yaml

from numapin.model.idset import IdSet
from tests.lab import image
from tests.lab.vm import PROJECT
from tests.servers import free_port, serving

IMAGE = "docker.io/lab/workload:1"
MANIFESTS = "/run/test/manifests"
FRUGAL = "-E GOMAXPROCS=1 -E GOGC=400"  # Go's idle threads spin, and here all CPUs share one
CONTAINERD = f"""
version = 2
root = "/run/containerd-root"
[plugins."io.containerd.nri.v1.nri"]
disable = false
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "readOnlyPort": 10255,
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "systemd",
    "staticPodPath": MANIFESTS,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
}
STOP = """
set +e
systemctl stop test-kubelet
for id in $(ctr -n k8s.io tasks ls -q); do ctr -n k8s.io tasks rm -f $id; done
ids=$(ctr -n k8s.io containers ls -q); [ -z "$ids" ] || ctr -n k8s.io containers rm $ids
systemctl stop test-containerd kubepods.slice
pkill -f '^/usr/bin/containerd-shim'
awk '$2 ~ "^/(var/lib/kubelet|run/containerd)" {print $2}' /proc/mounts | xargs -r umount -l
rm -rf /var/log/pods /var/log/containers /run/containerd /run/containerd-root
"""


def tools():
    folder = image.CACHE / "kubernetes-1.34"
    if not (folder / "bin/kubelet").exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is needed, to install Kubernetes from conda-forge")
        packages = ("kubernetes-server=1.34", "etcd")
        command = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages]
        subprocess.run(command, check=True)
    return folder / "bin"


def _tar(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def _image(program):
    layer = _tar({"workload": program})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/workload"], "Cmd": ["sleep"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    texts = {"config.json": config, "manifest.json": manifest}
    return _tar({"layer.tar": layer, **{k: json.dumps(v).encode() for k, v in texts.items()}})


def guaranteed(cpu, memory="200Mi", **more):
    return {"limits": {"cpu": cpu, "memory": memory, **more}}


class Node:
    """A kubelet without an API server, which runs static pods."""

    def __init__(self, host):
        self.host, share = host, host.folder / "share"
        shutil.copy(tools() / "kubelet", share)
        (share / "image.tar").write_bytes(
            _image((share / "root/usr/local/bin/workload").read_bytes())
        )
        host.run("[ -e /usr/local/bin/kubelet ] || cp /lab/kubelet /usr/local/bin", timeout=300)

    @contextmanager
    def running(self, **settings):
        host = self.host
        host.write("/run/test/containerd.toml", CONTAINERD)
        host.write("/var/lib/kubelet/config.yaml", yaml.safe_dump(KUBELET | settings))
        try:
            host.run(f"""
                mkdir -p {MANIFESTS}
                systemd-run -q --unit test-containerd {FRUGAL} -p Type=notify -p Delegate=yes -p KillMode=process \
                    containerd --config /run/test/containerd.toml
                ctr -n k8s.io images import /lab/image.tar""")
            self.start_kubelet()
            self.wait_for("systemctl -q is-active kubepods-besteffort.slice")
            yield self
        finally:
            host.run(STOP, check=False, timeout=300)

    def start_kubelet(self):
        flags = "--config /var/lib/kubelet/config.yaml --housekeeping-interval 60s"
        self.host.run(f"systemd-run -q --unit test-kubelet {FRUGAL} kubelet {flags}")

    def wait_for(self, condition, seconds=300):
        """Seldom, since the guest's CPUs all share one thread."""
        result = self.host.run(f"until {condition}; do sleep 1; done", check=False, timeout=seconds)
        assert not result.status, (
            condition,
            self.host.run("journalctl -n 40 -u 'test-*' -u numapin").out,
        )

    def add(self, name, resources=None, annotations=None, more=None, **container):
        """Its container `c` logs its mask as its first act."""
        first = {"name": "c", "image": IMAGE, "args": ["mask", "buffer", "4", "sleep"]}
        spec = {
            "hostNetwork": True,
            "terminationGracePeriodSeconds": 1,
            "containers": [first | {"resources": resources or {}} | container],
        }
        for key, containers in (more or {}).items():
            spec[key] = spec.get(key, []) + [first | one for one in containers]
        metadata = {"name": name, "annotations": annotations or {}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self.host.write(f"/run/test/{name}.json", json.dumps(pod))
        self.host.run(f"mv /run/test/{name}.json {MANIFESTS}")

    def remove(self, name):
        self.host.run(f"rm {MANIFESTS}/{name}.json")

    def first_mask(self, name, container="c", run=0):
        log = f"/var/log/pods/default_{name}-lab_*/{container}/{run}.log"
        self.wait_for(f"grep -qs stdout {log}")
        return IdSet.parse(self.host.read(log).split()[-1])

    def cgroup(self, name, container="c"):
        return self.host.run(f"""
            log=$(ls -t /var/log/containers/{name}-lab_default_{container}-*.log | head -1); id=${{log##*-}}
            find /sys/fs/cgroup/kubepods.slice -name "*${{id%.log}}*" """).out

    def pid(self, name, container="c"):
        return int(self.host.read(f"{self.cgroup(name, container)}/cgroup.procs"))


class ApiServer:
    """Tokens are the users' names. "admin" may do anything. All but it and the extender are nodes."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.authority = folder / "apiserver.crt"

    @contextmanager
    def running(self, *nodes):
        folder, etcd = self.folder, f"http://127.0.0.1:{free_port()}"
        users = ["admin,admin,0,system:masters", "numapin-extender,numapin-extender,1"]
        users += [f"{node},system:node:{node},{node},system:nodes" for node in nodes]
        (folder / "tokens").write_text("\n".join(users))
        subprocess.run(
            ["openssl", "genrsa", "-out", folder / "key"], check=True, capture_output=True
        )
        store = f"--data-dir {folder}/etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls http://127.0.0.1:{free_port()}"
        flags = f"""--etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {self.port} --cert-dir {folder}
            --advertise-address 192.0.2.1 --endpoint-reconciler-type none --authorization-mode Node,RBAC
            --token-auth-file {folder}/tokens --service-account-issuer lab --service-cluster-ip-range 10.0.0.0/24
            --service-account-key-file {folder}/key --service-account-signing-key-file {folder}/key"""
        with (
            serving([tools() / "etcd", *store.split()], folder / "etcd.log"),
            serving([tools() / "kube-apiserver", *flags.split()], folder / "log"),
        ):
            self.until(lambda: self.call("GET", "/readyz")[0] == 200)
            yield self

    def call(self, method, path, body=None, user="admin"):
        headers = {"Authorization": f"Bearer {user}", "Content-Type": "application/json"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(
            f"https://127.0.0.1:{self.port}{path}", data, headers, method=method
        )
        try:
            tls = urllib.request.HTTPSHandler(
                context=ssl.create_default_context(cafile=self.authority)
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(
                request
            ) as reply:
                return reply.status, reply.read()
        except OSError as error:
            return getattr(error, "code", 0), str(error)

    def until(self, done, seconds=90):
        deadline = time.monotonic() + seconds
        while not done():
            assert time.monotonic() < deadline, (self.folder / "log").read_text()[-3000:]
            time.sleep(0.5)

    def apply(self, manifest):
        for one in yaml.safe_load_all((PROJECT / "packaging/kubernetes" / manifest).read_text()):
            plural = (
                one["kind"].lower().replace("policy", "policie").replace("iebinding", "ybinding")
                + "s"
            )
            assert self.call("POST", f"/apis/{one['apiVersion']}/{plural}", one)[0] == 201, one

    def kubeconfig(self, node, address=None):
        cluster = {
            "server": f"https://{address or f'127.0.0.1:{self.port}'}",
            "certificate-authority-data": base64.b64encode(self.authority.read_bytes()).decode(),
            "tls-server-name": "kubernetes",
        }
        return yaml.safe_dump(
            {
                "current-context": "lab",
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": node}}],
                "clusters": [{"name": "lab", "cluster": cluster}],
                "users": [{"name": node, "user": {"token": node}}],
            }
        )
