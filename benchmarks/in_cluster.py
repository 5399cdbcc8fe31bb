"""One pod's admission on 8 nodes: by a real kubelet's managers, and by numapin under it."""

import re

from benchmarks.table import duration, row
from tests.lab.kubernetes import Node, guaranteed

POD = guaranteed("1", **{"hugepages-2Mi": "8Mi"})
MANAGERS = {
    "cpuManagerPolicy": "static",
    "reservedSystemCPUs": "0",
    "topologyManagerPolicy": "restricted",
    "memoryManagerPolicy": "Static",
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "100Mi"}}],
}
OURS = "curl -s --unix-socket /run/numapin/api.sock localhost/metrics"


def admit(node, scrape, metric):
    node.add("pod", POD)
    node.wait_for("grep -qs stdout /var/log/pods/default_pod-lab_*/c/0.log", 3600)
    assert len(node.first_mask("pod")) == 1
    return float(re.search(rf"(?m)^{metric}_sum (\S+)", node.host.run(scrape).out)[1])


def admission(host):
    host.run("echo 16 | tee /sys/devices/system/node/node*/hugepages/hugepages-2048kB/nr_hugepages")
    with Node(host).running(**MANAGERS) as node:
        scrape = "curl -s 127.0.0.1:10255/metrics"
        theirs = admit(node, scrape, "kubelet_topology_manager_admission_duration_ms") / 1000
    host.clean()
    host.configure('[cpu]\nreserved = "0"\n[kubernetes]\nnri = true\n')
    with Node(host).running() as node:
        host.run("systemctl start numapin")
        node.wait_for(f"""{OURS} | grep -q 'link_ok.link="nri". 1'""")
        ours = admit(node, OURS, "numapin_admission_duration_seconds")
    measured = f"{duration(ours)}; the kubelet {duration(theirs)}; {theirs / ours:,.0f}x"
    row("admitting a pod on 8 nodes", measured, "100x", theirs >= 100 * ours)
