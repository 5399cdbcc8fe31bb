/* Samples of memory accesses: from the CPU's counters, and from NUMA balancing's hint faults. */

HOOK("perf_event")
int on_node_load(struct arguments *ctx)
{
    add_for_current(LOADS, 0, 1);
    return 0;
}

HOOK("perf_event")
int on_node_load_miss(struct arguments *ctx)
{
    add_for_current(REMOTE_LOADS, 0, 1);
    return 0;
}

#ifdef REGISTER
enum { WAS_MIGRATED = 1, SOME_OTHER_NODE = 1024 };

HOOK("kprobe/task_numa_fault")
int on_hint_fault(struct arguments *ctx)
{
    u32 node = REGISTER(1), pages = REGISTER(2), flags = REGISTER(3);

    /* A page that the fault has just fetched is given with its new node. */
    add_for_current(HINT_FAULTS, flags & WAS_MIGRATED ? SOME_OTHER_NODE : node, pages);
    return 0;
}
#endif
