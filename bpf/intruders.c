/* Where the time of a CPU went: to tasks, interrupts and softirqs. None of it counts twice. */

enum { KERNEL_THREAD = 0x00200000 };

static __always_inline void add_stranger(struct cpu *cpu, u64 task, u64 ran)
{
    /* By name and not by pid, which stays the same when a launcher becomes its program. */
    u64 name[2] = {};
    bpf_get_current_comm(name, sizeof name);
    struct key key = {cpu->cgroup, 0, (name[0] * MIXER ^ name[1]) * MIXER >> 32};

    int is_tied = FIELD(u32, task, task_struct, flags) & KERNEL_THREAD &&
                  FIELD(u32, task, task_struct, nr_cpus_allowed) == 1;
    struct total *first = add(cpu, is_tied ? PER_CPU_THREAD : TASK, key, 1, ran);
    if (first)
        __builtin_memcpy(first->name, name, sizeof name);
}

HOOK("tp_btf/sched_switch")
int on_switch(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    cpu->in_softirq = 0; /* a real-time kernel preempts one, and its time is then its thread's */
    if (!cpu->is_timed)
        return 0;

    u64 leaving = ctx->at[1], entering = ctx->at[2], now = bpf_ktime_get_ns();
    u64 since = cpu->task_since;
    long long ran = now - since - cpu->interrupted;
    cpu->task_since = now;
    cpu->interrupted = 0;
    cpu->running = FIELD(u32, entering, task_struct, pid) + 1;
    if (ran <= 0 || !FIELD(u32, leaving, task_struct, pid))
        return 0;

    struct key key = {.owner = current_owner(cpu)};
    if (key.owner) {
        add(cpu, TASK, key, 1, ran);
    } else {
        add_stranger(cpu, leaving, ran);
        interrupted(TASK, 0, since, now);
    }
    return 0;
}

HOOK("tp_btf/irq_handler_entry")
int on_irq_entry(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    if (cpu && cpu->is_timed)
        cpu->irq_since = bpf_ktime_get_ns();
    return 0;
}

HOOK("tp_btf/irq_handler_exit")
int on_irq_exit(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    if (!cpu || !cpu->irq_since)
        return 0;

    end_of_interrupt(cpu, IRQ, ctx->at[0], cpu->irq_since);
    cpu->irq_since = 0;
    cpu->last_irq = (u32)ctx->at[0] + 1;
    return 0;
}

HOOK("tp_btf/softirq_entry")
int on_softirq_entry(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    cpu->in_softirq = 1;
    cpu->softirq_since = 0;
    if (cpu->is_timed) {
        cpu->first_device = cpu->first_sender = 0;
        cpu->interrupted_before_softirq = cpu->interrupted;
        cpu->softirq_since = bpf_ktime_get_ns();
    }
    return 0;
}

#define IS_IO(softirq) ((softirq) >= 2 && (softirq) <= 6)

/* One that does I/O is told by its cause: the first packet that it received, or else the IRQ. */
HOOK("tp_btf/softirq_exit")
int on_softirq_exit(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    if (!cpu || !cpu->in_softirq)
        return 0;
    cpu->in_softirq = 0;
    if (!cpu->softirq_since)
        return 0;

    u32 softirq = ctx->at[0];
    struct key key = {cpu->first_device, cpu->first_sender, softirq};
    if (IS_IO(softirq)) {
        key.detail |= cpu->last_irq << 8;
        cpu->last_irq = 0;
    }
    u64 in_irqs = cpu->interrupted - cpu->interrupted_before_softirq, now = bpf_ktime_get_ns();
    long long took = now - cpu->softirq_since - in_irqs;
    if (took > 0) {
        cpu->interrupted += took;
        add(cpu, SOFTIRQ, key, 1, took);
        if (!runs_a_stranger(cpu))
            interrupted(SOFTIRQ, softirq, cpu->softirq_since, now);
    }
    return 0;
}
