/* How long a CPU was taken from its workload at a time, and what else than a device took it. */

enum { BUCKETS = 24, SAME_INTERRUPTION_NS = 5000 };

struct cause {
    u64 took;
    u32 kind, detail;
    u64 name[2];
};

struct noise {
    u64 start, end;    /* of the latest interruption, which may yet go on */
    struct cause main; /* its longest part */
    u64 longest;
    struct cause worst;
    u64 vector_since;
    u64 histogram[BUCKETS]; /* bucket n has those below 2^n microseconds */
};

struct sender {
    u64 function, cpu;
    u64 name[2];
};

MAP(PERCPU_ARRAY, noise, u32, struct noise, 1);
MAP(HASH, timed_cpus, u64, u32, 8192);
MAP(LRU_HASH, senders, struct sender, u64, 4096);

static __always_inline struct noise *this_noise(void)
{
    u32 only = 0;
    return (struct noise *)LOOKUP(noise, &only);
}

static __always_inline void end_interruption(struct noise *state)
{
    u64 took = state->end - state->start, micros = took / 1000, bucket = micros != 0;

    for (int bits = 16; bits; bits /= 2) {
        u64 is_above = (((1ull << bits) - 1) - micros) >> 63; /* no branch, for the verifier */
        bucket += is_above * bits;
        micros >>= is_above * bits;
    }
    asm volatile("" : "+r"(bucket));
    if (bucket >= BUCKETS)
        bucket = BUCKETS - 1;
    state->histogram[bucket]++;
    if (took > state->longest) {
        state->longest = took;
        state->worst = state->main;
    }
}

/* An interrupt, its softirq and the thread that they wake follow at once, and count as one. */
static __always_inline void interrupted(enum kind kind, u32 detail, u64 start, u64 end)
{
    struct noise *state = this_noise();
    if (!state)
        return;
    if (start > state->end + SAME_INTERRUPTION_NS) {
        if (state->end)
            end_interruption(state);
        state->start = start;
        state->main.took = 0;
    }
    state->end = end;
    if (end - start > state->main.took) {
        state->main.took = end - start;
        state->main.kind = kind;
        state->main.detail = detail;
        if (kind == TASK)
            bpf_get_current_comm(state->main.name, sizeof state->main.name);
    }
}

/* What interrupts another's task is part of that task's interruption. */
static __always_inline int runs_a_stranger(struct cpu *cpu)
{
    return (u32)bpf_get_current_pid_tgid() && !current_owner(cpu);
}

static __always_inline void end_of_interrupt(struct cpu *cpu, enum kind kind, u32 number, u64 start)
{
    struct key key = {.detail = number};
    u64 now = bpf_ktime_get_ns();

    cpu->interrupted += now - start;
    add(cpu, kind, key, 1, now - start);
    if (!cpu->in_softirq && !runs_a_stranger(cpu))
        interrupted(kind, number, start, now);
}

/* x86's timer and IPIs. On Arm they have handlers, as a device's interrupts do. */
#ifdef FOR_x86_64
HOOK("raw_tp/local_timer_entry,reschedule_entry,call_function_entry,call_function_single_entry,irq_work_entry")
int on_vector_entry(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    struct noise *state = cpu && cpu->is_timed ? this_noise() : 0;
    if (state)
        state->vector_since = bpf_ktime_get_ns();
    return 0;
}

HOOK("raw_tp/local_timer_exit,reschedule_exit,call_function_exit,call_function_single_exit,irq_work_exit")
int on_vector_exit(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    if (!cpu || !cpu->is_timed)
        return 0;
    struct noise *state = this_noise();
    if (state && state->vector_since) {
        end_of_interrupt(cpu, VECTOR, ctx->at[0], state->vector_since);
        state->vector_since = 0;
    }
    return 0;
}

/* It can arrive inside any other probe, so it is only summed, with the longest in its key. */
HOOK("raw_tp/nmi_handler")
int on_nmi(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    u64 took = ctx->at[1];
    if (cpu && cpu->is_timed) {
        struct entry *slot = &cpu->slots[NMI][0];
        slot->total.count++;
        slot->total.sum += took;
        if (took > slot->key.id)
            slot->key.id = took;
    }
    return 0;
}
#endif

HOOK("raw_tp/tick_stop")
int on_tick_stop(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    struct key key = {.detail = ctx->at[1]};
    if (cpu && cpu->is_timed && !(u32)ctx->at[0])
        add(cpu, TICK_KEPT, key, 1, 0);
    return 0;
}

/* On the CPU that asks another to call a function, as a TLB flush does. */
HOOK("raw_tp/csd_queue_cpu")
int on_call_queued(struct arguments *ctx)
{
    struct sender key = {ctx->at[2], (u32)ctx->at[0], {0, 0}};
    u64 target = key.cpu, first = 1;
    if (!LOOKUP(timed_cpus, &target))
        return 0;

    bpf_get_current_comm(key.name, sizeof key.name);
    u64 *count = (u64 *)LOOKUP(senders, &key);
    if (count)
        ++*count;
    else
        UPDATE(senders, &key, &first);
    return 0;
}
