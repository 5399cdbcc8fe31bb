/* A cgroup that a workload makes is watched from before any task can join it. */

static __always_inline u64 id_of(u64 cgroup)
{
    u64 node = POINTER(cgroup, OFFSET_CGROUP_NODE);
    return POINTER(node, OFFSET_NODE_ID);
}

int on_new_cgroup(struct bpf_raw_tracepoint_args *ctx)
{
    u64 cgroup = ctx->args[0], root = POINTER(cgroup, OFFSET_CGROUP_ROOT);
    if (MEMBER(u32, root, OFFSET_ROOT_HIERARCHY)) /* cgroup v1 gives out the same ids */
        return 0;

    u64 parent_state = POINTER(cgroup, OFFSET_CGROUP_PARENT_STATE), id = id_of(cgroup);
    u32 owner = owner_of(id_of(POINTER(parent_state, OFFSET_STATE_CGROUP)));
    if (owner && watched.update(&id, &owner))
        dropped.atomic_increment(0);
    return 0;
}
