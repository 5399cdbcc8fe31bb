"""The structures of bpf/common.h."""

from struct import Struct

KINDS = (
    "pages migrated file_read file_write file_fault loads remote_loads hint_faults task "
    "per_cpu_thread irq softirq vector nmi tick_kept received sent handed_on socket_read"
).split()
SLOTS_PER_KIND = 8

CPU = Struct("IIIIQQQ72x")  # up to its slots
ENTRY = Struct("QIIQQ24s")
OVERFLOW_KEY = Struct("QIIII")
TOTAL = Struct("QQ24s")
OWNER_KEY, OWNER = Struct("Q"), Struct("I")
CPU_BYTES = CPU.size + len(KINDS) * SLOTS_PER_KIND * ENTRY.size

# Those of bpf/noise.c.
NOISE = Struct("QQ" + "QII16s" + "Q" + "QII16s" + "8x" + "24Q")
SENDER_KEY, SENDER_COUNT = Struct("QQ16s"), Struct("Q")

PROGRAM_INFO = Struct("192xQQQ")  # of struct bpf_prog_info: run time, runs and missed runs
