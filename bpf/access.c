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

int on_hint_fault(struct pt_regs *ctx, int last_cpupid, int node, int pages)
{
    add_for_current(KIND_HINT_FAULTS, node, pages);
    return 0;
}
