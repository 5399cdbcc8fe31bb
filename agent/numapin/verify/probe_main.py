"""The probe process. It runs under whichever Python has bcc, so it imports nothing of numapin.

It compiles once and prints one line of JSON. Then it answers each line that it reads: one that
says what to watch attaches the probes, and the next detaches them and gives the totals.
"""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

SOURCES = ("common.h", "cgroups.c", "pages.c", "access.c", "intruders.c", "packets.c")
KINDS = (
    "pages migrated loads remote_loads hint_faults task per_cpu_thread irq softirq "
    "received sent read"
).split()
OFFSETS = {
    "TASK_PID": "task_struct.pid",
    "TASK_FLAGS": "task_struct.flags",
    "TASK_CPUS_ALLOWED": "task_struct.nr_cpus_allowed",
    "TASK_NAMESPACES": "task_struct.nsproxy",
    "NAMESPACES_NET": "nsproxy.net_ns",
    "SKB_DEV": "sk_buff.dev",
    "SKB_LEN": "sk_buff.len",
    "SKB_HEAD": "sk_buff.head",
    "SKB_END": "sk_buff.end",
    "SKB_SOCKET": "sk_buff.sk",
    "SKB_INTERFACE": "sk_buff.skb_iif",
    "SHARED_SEGMENTS": "skb_shared_info.gso_segs",
    "NETDEV_PARENT": "net_device.dev.parent",
    "NETDEV_NAMESPACE": "net_device.nd_net",
    "NETDEV_INDEX": "net_device.ifindex",
    "DEVICE_NAME": "device.kobj.name",
    "SOCKET_CGROUP": "sock.sk_cgrp_data.cgroup",
    "SOCKET_PROTOCOL": "sock.sk_protocol",
    "CGROUP_NODE": "cgroup.kn",
    "CGROUP_ROOT": "cgroup.root",
    "CGROUP_PARENT_STATE": "cgroup.self.parent",
    "STATE_CGROUP": "cgroup_subsys_state.cgroup",
    "ROOT_HIERARCHY": "cgroup_root.hierarchy_id",
    "NODE_ID": "kernfs_node.id",
}
# Each hook: the check that needs it, and its function.
TRACEPOINTS = {
    "cgroup_mkdir": ("new cgroups", "on_new_cgroup"),
    "mm_page_alloc": ("allocations", "on_page_alloc"),
    "mm_migrate_pages": ("migrations", "on_migrate_pages"),
    "sched_switch": ("intruders", "on_switch"),
    "irq_handler_entry": ("intruders", "on_irq_entry"),
    "irq_handler_exit": ("intruders", "on_irq_exit"),
    "softirq_entry": ("intruders", "on_softirq_entry"),
    "softirq_exit": ("intruders", "on_softirq_exit"),
    "netif_receive_skb": ("traffic", "on_receive"),
    "net_dev_start_xmit": ("traffic", "on_transmit"),
    "skb_copy_datagram_iovec": ("traffic", "on_stream_read"),
}
KPROBES = {
    "skb_consume_udp": ("traffic", "on_datagram_read"),
    "task_numa_fault": ("hint faults", "on_hint_fault"),
}
KERNEL_THREAD = 0x00200000


class Lack(Exception):
    """The cause, and the remedy."""


class Btf:
    """Member offsets in the running kernel, through the libbpf that bcc itself depends on."""

    STRUCT, UNION = 4, 5

    def __init__(self) -> None:
        words, handle = ctypes.POINTER(ctypes.c_uint32), ctypes.c_void_p
        try:
            self.lib = lib = ctypes.CDLL("libbpf.so.1")
        except OSError as error:
            raise Lack("libbpf 1.x is not installed", "install libbpf1 or libbpf") from error
        lib.btf__load_vmlinux_btf.restype = handle
        lib.btf__type_by_id.restype = words
        lib.btf__name_by_offset.restype = ctypes.c_char_p
        self.btf = handle(lib.btf__load_vmlinux_btf())
        if not self.btf:
            raise Lack("this kernel has no BTF", "use one built with CONFIG_DEBUG_INFO_BTF")

    def _members(self, type_id: int, base: int = 0) -> Iterator[tuple[str, int, int]]:
        """Name, type and offset in bits, with those of anonymous members in their place."""
        words = self.lib.btf__type_by_id(self.btf, self.lib.btf__resolve_type(self.btf, type_id))
        if not words or words[1] >> 24 & 31 not in (self.STRUCT, self.UNION):
            return
        for at in range(3, 3 + 3 * (words[1] & 0xFFFF), 3):
            offset = base + (words[at + 2] & 0xFFFFFF)
            if words[at]:
                yield (
                    self.lib.btf__name_by_offset(self.btf, words[at]).decode(),
                    words[at + 1],
                    offset,
                )
            else:
                yield from self._members(words[at + 1], offset)

    def offset(self, path: str) -> int:
        structure, *names = path.split(".")
        type_id, bits = (
            self.lib.btf__find_by_name_kind(self.btf, structure.encode(), self.STRUCT),
            0,
        )
        for name in names:
            found = next((m for m in self._members(type_id, bits) if m[0] == name), None)
            if found is None:
                raise Lack(f"this kernel has no {path}", "the probes need Linux 5.15 or later")
            _, type_id, bits = found
        return bits // 8


def compile_probes(folder: str) -> Any:
    from bcc import BPF

    btf = Btf()
    with open("/sys/devices/system/cpu/possible") as file:
        possible = int(file.read().replace(",", "-").rpartition("-")[2]) + 1
    constants = {
        "POSSIBLE_CPUS": possible,
        "KERNEL_THREAD": KERNEL_THREAD,
        **{f"KIND_{kind.upper()}": number for number, kind in enumerate(KINDS)},
        **{f"OFFSET_{name}": btf.offset(path) for name, path in OFFSETS.items()},
    }
    text = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    for name in SOURCES:
        with open(f"{folder}/{name}") as file:
            text += file.read()
    try:
        return BPF(text=text, cflags=["-w"])
    except Exception as error:
        release = os.uname().release
        if not any(
            os.path.exists(p)
            for p in (f"/lib/modules/{release}/build/", "/sys/kernel/kheaders.tar.xz")
        ):
            raise Lack(
                "the kernel's headers are not installed",
                f"install linux-headers-{release} or kernel-devel",
            ) from error
        raise


class Window:
    """The probes, attached."""

    def __init__(self, bpf: Any, job: dict[str, Any]) -> None:
        self.bpf, self.job = bpf, job
        self.missing: dict[str, str] = {}
        self.undo: list[Callable[[], object]] = []
        for cgroup_id, owner in job["cgroups"]:
            bpf["watched"][ctypes.c_uint64(cgroup_id)] = ctypes.c_uint32(owner)
        for name, (check, function) in TRACEPOINTS.items():
            self._attach(check, "raw_tracepoint", {"tp": name}, fn_name=function)
        for name, (check, function) in KPROBES.items():
            self._attach(check, "kprobe", {"event": name}, fn_name=function)
        for function, (kind, config, period) in job["events"].items():
            event = {"ev_type": kind, "ev_config": config}
            self._attach("counters", "perf_event", event, fn_name=function, sample_period=period)
        bpf["totals"].clear()
        self.began = time.monotonic_ns()
        for cpu, owner in job["cpus"]:
            bpf["cpu_states"][cpu] = bpf["cpu_states"].Leaf(task_since=self.began, owner=owner)

    def _attach(self, check: str, kind: str, hook: dict[str, Any], **more: Any) -> None:
        try:
            getattr(self.bpf, f"attach_{kind}")(**hook, **more)
        except Exception as error:  # bcc raises nothing narrower
            self.missing[check] = f"cannot attach to {next(iter(hook.values()))}: {error}"
        else:
            self.undo.append(lambda: getattr(self.bpf, f"detach_{kind}")(**hook))

    def close(self) -> dict[str, Any]:
        bpf, ended, running = self.bpf, time.monotonic_ns(), []
        for cpu, _ in self.job["cpus"]:
            state = bpf["cpu_states"][cpu]
            switched = state.task_since != self.began
            running.append(
                [cpu, state.running if switched else None, max(ended - state.task_since, 0)]
            )
            bpf["cpu_states"][cpu] = bpf["cpu_states"].Leaf()
        rows = [
            [
                KINDS[key.kind],
                key.owner,
                key.cpu,
                key.detail,
                key.id,
                total.count,
                total.sum,
                total.name.decode(errors="replace"),
            ]
            for key, total in bpf["totals"].items()
        ]
        for detach in self.undo:
            detach()
        dropped, watched = bpf["dropped"][0].value, [key.value for key in bpf["watched"]]
        for table in ("watched", "parents", "dropped"):
            bpf[table].clear()
        return {
            "seconds": (ended - self.began) / 1e9,
            "rows": rows,
            "running": running,
            "dropped": dropped,
            "missing": self.missing,
            "watched": watched,
        }


def main() -> None:
    # bcc and clang print to standard output, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def reply(message: dict[str, Any]) -> None:
        print(json.dumps(message), file=replies, flush=True)

    try:
        bpf = compile_probes(sys.argv[1])
    except Lack as lack:
        return reply({"error": lack.args})
    reply({})
    while line := sys.stdin.readline():
        window = Window(bpf, json.loads(line))
        reply({})
        sys.stdin.readline()
        reply(window.close())
    return None


if __name__ == "__main__":
    main()
