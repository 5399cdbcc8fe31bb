/* Samples of memory accesses: from the CPU's counters, and from NUMA balancing's hint faults. */

int on_node_load(void *ctx)
{
    add_for_current(KIND_LOADS, 0, 1);
    return 0;
}

int on_node_load_miss(void *ctx)
{
    add_for_current(KIND_REMOTE_LOADS, 0, 1);
    return 0;
}

enum { MIGRATED = 1, SOME_OTHER_NODE = 1024 };

int on_hint_fault(struct pt_regs *ctx, int last_cpupid, int node, int pages, int flags)
{
    /* A page that the fault has just fetched is given with its new node. */
    add_for_current(KIND_HINT_FAULTS, flags & MIGRATED ? SOME_OTHER_NODE : node, pages);
    return 0;
}
