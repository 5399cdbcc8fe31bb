/* Time on exclusive CPUs that went to other tasks, to interrupts and to softirqs. */

#define MIXER 0x9e3779b97f4a7c15ull /* 2^64 over the golden ratio, for hashing */

struct cpu_state {
    u64 task_since, irq_since, softirq_since;
    u32 owner; /* whose exclusive CPU this is */
    u32 running;
    u32 last_irq; /* plus one; packets.c names it as the cause of a receive */
};

BPF_ARRAY(cpu_states, struct cpu_state, POSSIBLE_CPUS);

static __always_inline struct cpu_state *this_cpu(struct key *key)
{
    u32 cpu = key->cpu = bpf_get_smp_processor_id();
    return cpu_states.lookup(&cpu);
}

int on_switch(struct bpf_raw_tracepoint_args *ctx)
{
    struct key key = {.kind = KIND_TASK};
    struct cpu_state *state = this_cpu(&key);
    if (!state || !state->owner)
        return 0;

    u64 now = bpf_ktime_get_ns(), ran = now - state->task_since;
    u64 leaving = ctx->args[1], entering = ctx->args[2];
    state->task_since = now;
    state->running = MEMBER(u32, entering, OFFSET_TASK_PID);
    key.id = bpf_get_current_cgroup_id();
    key.owner = state->owner;
    if (!bpf_get_current_pid_tgid() || owner_of(key.id) == key.owner)
        return 0;
    if (MEMBER(u32, leaving, OFFSET_TASK_FLAGS) & KERNEL_THREAD &&
        MEMBER(u32, leaving, OFFSET_TASK_CPUS_ALLOWED) == 1)
        key.kind = KIND_PER_CPU_THREAD;

    /* By name and not by pid, which stays the same when a launcher becomes its program. */
    u64 name[2] = {};
    bpf_get_current_comm(name, sizeof name);
    key.detail = (name[0] * MIXER ^ name[1]) * MIXER >> 32;
    struct total *first = add(&key, 1, ran);
    if (first)
        __builtin_memcpy(first->name, name, sizeof name);
    return 0;
}

int on_irq_entry(struct bpf_raw_tracepoint_args *ctx)
{
    struct key key;
    struct cpu_state *state = this_cpu(&key);
    if (state) {
        state->last_irq = ctx->args[0] + 1;
        if (state->owner)
            state->irq_since = bpf_ktime_get_ns();
    }
    return 0;
}

int on_irq_exit(struct bpf_raw_tracepoint_args *ctx)
{
    struct key key = {.kind = KIND_IRQ, .detail = ctx->args[0]};
    struct cpu_state *state = this_cpu(&key);
    if (state && state->irq_since) {
        key.owner = state->owner;
        add(&key, 1, bpf_ktime_get_ns() - state->irq_since);
        state->irq_since = 0;
    }
    return 0;
}

/* Only network and block work is timed. The rest follows the tick, and timing it costs most. */
#define IS_IO(softirq) ((softirq) >= 2 && (softirq) <= 6)

int on_softirq_entry(struct bpf_raw_tracepoint_args *ctx)
{
    if (!IS_IO(ctx->args[0]))
        return 0;
    struct key key;
    struct cpu_state *state = this_cpu(&key);
    if (state && state->owner)
        state->softirq_since = bpf_ktime_get_ns();
    return 0;
}

int on_softirq_exit(struct bpf_raw_tracepoint_args *ctx)
{
    if (!IS_IO(ctx->args[0]))
        return 0;
    struct key key = {.kind = KIND_SOFTIRQ, .detail = ctx->args[0]};
    struct cpu_state *state = this_cpu(&key);
    if (state && state->softirq_since) {
        key.owner = state->owner;
        add(&key, 1, bpf_ktime_get_ns() - state->softirq_since);
        state->softirq_since = 0;
    }
    return 0;
}
