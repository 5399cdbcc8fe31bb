/* The totals that every probe adds to. probe/layout.py reads these same structures. */

enum kind {
    PAGES,
    MIGRATED,
    FILE_READ,
    FILE_WRITE,
    FILE_FAULT,
    LOADS,
    REMOTE_LOADS,
    HINT_FAULTS,
    TASK,
    PER_CPU_THREAD,
    IRQ,
    SOFTIRQ,
    VECTOR,
    NMI,
    TICK_KEPT,
    RECEIVED,
    SENT,
    HANDED_ON,
    SOCKET_READ,
    KINDS
};

struct key {
    u64 id;
    u32 owner; /* a workload's number, or 0 */
    u32 detail;
};

struct total {
    u64 count;
    u64 sum;
    char name[24];
};

struct entry {
    struct key key;
    struct total total;
};

enum { SLOT_BITS = 3 };

struct cpu {
    /* These are set from outside, or read from there. */
    u32 number;
    u32 is_timed;
    u32 page_bits;
    u32 running;   /* the thread that the last switch brought, plus one */
    u64 task_since;
    u64 interrupted; /* the nanoseconds since then that went to IRQs and softirqs */
    u64 dropped;

    u64 irq_since, softirq_since, interrupted_before_softirq;
    u32 in_softirq;
    u32 last_irq;                 /* plus one, until the softirq that it raised has ended */
    u32 first_device, first_sender; /* of the packets that this softirq has received */

    /* The last answers about an owner, since looking one up costs more than all the rest. */
    u64 cgroup, socket;
    u32 process, task_owner, socket_owner, unused;

    /* A kind never interrupts itself, so each can fill its own slots without a lock. */
    struct entry slots[KINDS][1 << SLOT_BITS];
};

struct overflow_key {
    struct key key;
    u32 kind;
    u32 cpu;
};

MAP(PERCPU_ARRAY, cpus, u32, struct cpu, 1);
MAP(HASH, overflow, struct overflow_key, struct total, 16384);

struct arguments {
    u64 at[32];
};

/* A kprobe's context is the saved registers. */
#if defined(FOR_x86_64)
#define REGISTER(n) (ctx->at[14 - (n)])
#elif defined(FOR_aarch64)
#define REGISTER(n) (ctx->at[n])
#endif

#define READ(type, address)                                               \
    ({                                                                    \
        type value_ = 0;                                                  \
        bpf_probe_read_kernel(&value_, sizeof value_, (void *)(address)); \
        value_;                                                           \
    })

#define MIXER 0x9e3779b97f4a7c15ull /* 2^64 over the golden ratio, for hashing */

static __always_inline struct cpu *this_cpu(void)
{
    u32 only = 0;
    return (struct cpu *)LOOKUP(cpus, &only);
}

/* Returns the total if it is new, for the caller to name. The count must not be 0. */
static __always_inline struct total *add(struct cpu *cpu, enum kind kind, struct key key, u64 count,
                                         u64 sum)
{
    u64 hash = (key.id + key.owner + ((u64)key.detail << 8)) * MIXER;
    struct entry *slot = &cpu->slots[kind][hash >> (64 - SLOT_BITS)];
    int is_new = !slot->total.count;

    if (is_new)
        slot->key = key;
    if (slot->key.id == key.id && slot->key.owner == key.owner && slot->key.detail == key.detail) {
        slot->total.count += count;
        slot->total.sum += sum;
        return is_new ? &slot->total : 0;
    }

    struct overflow_key whole = {key, kind, cpu->number};
    struct total *total = (struct total *)LOOKUP(overflow, &whole);
    if (total) {
        total->count += count;
        total->sum += sum;
        return 0;
    }
    struct total first = {.count = count, .sum = sum};
    if (UPDATE(overflow, &whole, &first))
        cpu->dropped++;
    return (struct total *)LOOKUP(overflow, &whole);
}
