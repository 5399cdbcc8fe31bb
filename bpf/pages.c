/* New pages by their node and the CPU that asked, and pages that a workload migrates. */

/* A page's node is the top of its flags, unless the kernel keeps a section number there. */
#if defined(CONFIG_SPARSEMEM_VMEMMAP) && defined(CONFIG_NODES_SHIFT)
enum { MOVABLE = 1 };

int on_page_alloc(struct bpf_raw_tracepoint_args *ctx)
{
    u64 page = ctx->args[0];
    u32 order = ctx->args[1], migrate_type = ctx->args[3];

    /* User memory and the page cache are movable. What an interrupt allocates never is. */
    if (page && migrate_type == MOVABLE)
        add_for_current(KIND_PAGES, POINTER(page, 0) >> (64 - CONFIG_NODES_SHIFT), 1ull << order);
    return 0;
}
#endif

int on_migrate_pages(struct bpf_raw_tracepoint_args *ctx)
{
    add_for_current(KIND_MIGRATED, 0, ctx->args[0]);
    return 0;
}
