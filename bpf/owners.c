/* Whose task or socket is this? What a workload makes is known from before it can be used. */

MAP(HASH, cgroups, u64, u32, 16384);
MAP(HASH, processes, u64, u32, 16384); /* of workloads that share their cgroup with others */
MAP(LRU_HASH, sockets, u64, u32, 32768); /* by inode */

static __always_inline u32 current_owner(struct cpu *cpu)
{
    u64 cgroup = bpf_get_current_cgroup_id(), process = bpf_get_current_pid_tgid() >> 32;

    if (cpu->cgroup != cgroup || cpu->process != process) {
        u32 *owner = (u32 *)LOOKUP(cgroups, &cgroup);
        if (!owner)
            owner = (u32 *)LOOKUP(processes, &process);
        cpu->task_owner = owner ? *owner : 0;
        cpu->cgroup = cgroup;
        cpu->process = process;
    }
    return cpu->task_owner;
}

static __always_inline void add_for_current(enum kind kind, u32 detail, u64 count)
{
    struct cpu *cpu = this_cpu();
    if (!cpu || !count)
        return;
    struct key key = {.owner = current_owner(cpu), .detail = detail};
    if (key.owner)
        add(cpu, kind, key, count, 0);
}

/*
 * A socket belongs to the workload that had it open at the start, or that has sent on it since.
 * Its cgroup would not do, as that is the one in which it was made.
 */
static __always_inline u32 socket_owner(struct cpu *cpu, u64 sock)
{
    u64 socket = FIELD(u64, sock, sock, sk_socket);
    u64 file = FIELD(u64, socket, socket, file);
    u64 node = FIELD(u64, file, file, f_inode);
    u64 inode = FIELD(u64, node, inode, i_ino);
    u32 sender = cpu->in_softirq ? 0 : current_owner(cpu);

    if (!inode)
        return sender;
    if (cpu->socket != inode || (sender && sender != cpu->socket_owner)) {
        u32 *known = (u32 *)LOOKUP(sockets, &inode), owner = known ? *known : 0;
        if (sender && sender != owner) {
            UPDATE(sockets, &inode, &sender);
            owner = sender;
        }
        cpu->socket = inode;
        cpu->socket_owner = owner;
    }
    return cpu->socket_owner;
}

static __always_inline u64 id_of(u64 cgroup)
{
    u64 node = FIELD(u64, cgroup, cgroup, kn);
    return FIELD(u64, node, kernfs_node, id);
}

HOOK("tp_btf/cgroup_mkdir")
int on_new_cgroup(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    u64 cgroup = ctx->at[0];
    u64 root = FIELD(u64, cgroup, cgroup, root);
    if (!cpu || FIELD(u32, root, cgroup_root, hierarchy_id)) /* cgroup v1 has the same ids */
        return 0;

    u64 above = FIELD(u64, cgroup, cgroup, self.parent);
    u64 parent = id_of(FIELD(u64, above, cgroup_subsys_state, cgroup)), id = id_of(cgroup);
    u32 *found = (u32 *)LOOKUP(cgroups, &parent), owner = found ? *found : 0;
    if (owner && UPDATE(cgroups, &id, &owner))
        cpu->dropped++;
    return 0;
}

HOOK("tp_btf/sched_process_fork")
int on_fork(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    u64 task = ctx->at[1];
    u64 child = FIELD(u32, task, task_struct, tgid), parent = bpf_get_current_pid_tgid() >> 32;
    if (!cpu || child == parent)
        return 0;

    u32 *found = (u32 *)LOOKUP(processes, &parent), owner = found ? *found : 0;
    if (!owner)
        DELETE(processes, &child); /* it has the id of one that ended */
    else if (UPDATE(processes, &child, &owner))
        cpu->dropped++;
    return 0;
}
