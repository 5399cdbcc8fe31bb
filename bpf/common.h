/*
 * Shared by every probe. probe_main.py joins the files into one program, so that bcc compiles once.
 *
 * Kernel headers are what makes bcc slow, so no structure is declared here. Each OFFSET_* comes
 * from the running kernel's BTF, and each KIND_* from probe_main.py.
 */
#include <uapi/linux/ptrace.h>

struct key {
    u64 id;
    u32 kind;
    u32 owner; /* a workload's number, or 0 */
    u32 cpu;
    u32 detail;
};

struct total {
    u64 count;
    u64 sum;
    char name[24];
};

BPF_HASH(totals, struct key, struct total, 65536);
BPF_ARRAY(dropped, u64, 1);
BPF_HASH(watched, u64, u32, 65536); /* cgroup id to owner */

/* The pointer, or the integer of the given type, at a member of a kernel structure. */
#define MEMBER(type, base, offset)                                                  \
    ({                                                                              \
        type value_ = 0;                                                            \
        bpf_probe_read_kernel(&value_, sizeof value_, (void *)((base) + (offset))); \
        value_;                                                                     \
    })
#define POINTER(base, offset) MEMBER(u64, base, offset)

static __always_inline u32 owner_of(u64 cgroup_id)
{
    u32 *owner = watched.lookup(&cgroup_id);
    return owner ? *owner : 0;
}

/* Returns the total if it is new, for the caller to name. */
static __always_inline struct total *add(struct key *key, u64 count, u64 sum)
{
    struct total *total = totals.lookup(key);
    if (total) {
        __sync_fetch_and_add(&total->count, count);
        __sync_fetch_and_add(&total->sum, sum);
        return 0;
    }
    struct total first = {.count = count, .sum = sum};
    if (totals.insert(key, &first)) {
        dropped.atomic_increment(0);
        return 0;
    }
    return totals.lookup(key);
}

/* Counts for the running task, if it is a watched workload's. */
static __always_inline void add_for_current(u32 kind, u32 detail, u64 count)
{
    struct key key = {.kind = kind, .owner = owner_of(bpf_get_current_cgroup_id())};
    if (key.owner) {
        key.cpu = bpf_get_smp_processor_id();
        key.detail = detail;
        add(&key, count, 0);
    }
}
