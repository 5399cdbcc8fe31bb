/* Pages by their node and the CPU that used them: new ones, migrated ones, and those of files. */

enum { MOVABLE = 1 };

/* A page begins with its flags, and on a kernel with SPARSEMEM_VMEMMAP their top is its node. */
static __always_inline void add_page(enum kind kind, u64 page, u64 count, u64 bytes)
{
    struct cpu *cpu = this_cpu();
    if (!cpu)
        return;
    struct key key = {.owner = current_owner(cpu)};
    u64 flags;
    if (key.owner && !bpf_probe_read_kernel(&flags, sizeof flags, (void *)page)) {
        key.detail = flags >> (64 - cpu->node_bits);
        add(cpu, kind, key, count, bytes);
    }
}

HOOK("tp_btf/mm_page_alloc")
int on_page_alloc(struct arguments *ctx)
{
    /* User memory and the page cache are movable. What an interrupt allocates never is. */
    if ((u32)ctx->at[3] == MOVABLE)
        add_page(PAGES, ctx->at[0], 1ull << (u32)ctx->at[1], 0);
    return 0;
}

/* Everyone's are counted, to be held against the kernel's own count. */
HOOK("tp_btf/mm_migrate_pages")
int on_migrate_pages(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    u64 pages = ctx->at[0];
    if (cpu && pages) {
        struct key key = {.owner = current_owner(cpu)};
        add(cpu, MIGRATED, key, pages, 0);
    }
    return 0;
}

#ifdef REGISTER
HOOK("kprobe/copy_page_to_iter")
int on_file_read(struct arguments *ctx)
{
    add_page(FILE_READ, REGISTER(0), 1, REGISTER(2));
    return 0;
}

/* sendfile() and splice() hand a page on without copying it. */
HOOK("kprobe/page_cache_pipe_buf_confirm")
int on_file_splice(struct arguments *ctx)
{
    u64 buffer = REGISTER(1);
    add_page(FILE_READ, PEEK(u64, buffer, pipe_buffer, page), 1,
             PEEK(u32, buffer, pipe_buffer, len));
    return 0;
}
#endif
