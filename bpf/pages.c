/* Pages by their node and the CPU that used them: new ones, migrated ones, and those of files. */

enum { MOVABLE = 1 };

/* The kernel's MAX_NUMNODES, as the length of an array that has a counter for each. */
static __always_inline u64 room_for_nodes(void)
{
    u64 start = 0;
    return (ADDRESS(start, hstate, free_huge_pages_node) -
            ADDRESS(start, hstate, nr_huge_pages_node)) / sizeof(u32);
}

/* A page begins with its flags, and on a kernel with SPARSEMEM_VMEMMAP their top is its node. */
static __always_inline void add_page(enum kind kind, u64 id, u64 page, u64 count, u64 bytes)
{
    struct cpu *cpu = this_cpu();
    if (!cpu)
        return;
    struct key key = {id, current_owner(cpu), 0};
    u64 flags, nodes = room_for_nodes();
    if (!key.owner || nodes & (nodes - 1)) /* then the two arrays are no longer neighbours */
        return;
    if (!bpf_probe_read_kernel(&flags, sizeof flags, (void *)page)) {
        key.detail = (flags >> 32) * nodes >> 32;
        add(cpu, kind, key, count, bytes);
    }
}

HOOK("tp_btf/mm_page_alloc")
int on_page_alloc(struct arguments *ctx)
{
    /* User memory and the page cache are movable. What an interrupt allocates never is. */
    if ((u32)ctx->at[3] == MOVABLE)
        add_page(PAGES, 0, ctx->at[0], 1ull << (u32)ctx->at[1], 0);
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
enum { READING = 0, FILE_TYPE = 0170000, REGULAR = 0100000 };
enum { CHUNK = 64, INTERNAL = 2, LARGEST_SIBLING = 256 }; /* of the kernel's xarray */

/* 0 if the page cache does not have it. Six levels reach 256 TiB into a file. */
static __always_inline u64 cached_page(u64 mapping, u64 index)
{
    u64 entry = PEEK(u64, mapping, address_space, i_pages.xa_head);
    if ((entry & 3) != INTERNAL && index)
        return 0;
    for (int level = 0; level < 6; level++) {
        if ((entry & 3) != INTERNAL)
            break;
        u64 node = entry - INTERNAL, slots = ADDRESS(node, xa_node, slots);
        u64 slot = index >> (PEEK(u8, node, xa_node, shift) & 63);
        if (!level && slot >= CHUNK)
            return 0;
        entry = READ(u64, slots + slot % CHUNK * 8);
        if ((entry & 3) == INTERNAL && entry < LARGEST_SIBLING) /* a later part of a large folio */
            entry = READ(u64, slots + (entry >> 2) * 8);
    }
    return entry & 3 ? 0 : entry;
}

/* Every read(), write() and sendfile() passes here. One of its pages, at random, stands for them all. */
HOOK("kprobe/rw_verify_area")
int on_file_read(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    u64 file = REGISTER(1), position = REGISTER(2), bytes = REGISTER(3);
    if (!cpu || !position || !current_owner(cpu))
        return 0;
    u64 inode = PEEK(u64, file, file, f_inode);
    if ((PEEK(u16, inode, inode, i_mode) & FILE_TYPE) != REGULAR)
        return 0;

    u64 start = READ(u64, position), size = PEEK(u64, inode, inode, i_size);
    if (start >= size || !bytes)
        return 0;
    if (bytes > size - start)
        bytes = size - start;
    u64 index = (start + bpf_get_prandom_u32() % bytes) >> cpu->page_bits;
    u64 page = cached_page(PEEK(u64, file, file, f_mapping), index);
    if ((u32)REGISTER(0) == READING)
        add_page(FILE_READ, 0, page, 1, bytes);
    else
        add_page(FILE_WRITE, 0, page, 1, bytes);
    return 0;
}

enum { EXECUTABLE = 0x4, SHARED = 0x80, WRITE_FAULT = 1, FAULT_AROUND = 65536 };

/* A mapping that lasts a moment shows only in its faults. verify/file_use.py takes the id apart. */
HOOK("kprobe/handle_mm_fault")
int on_file_fault(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    u64 area = REGISTER(0), address = REGISTER(1), how = REGISTER(2);
    if (!cpu || !current_owner(cpu))
        return 0;
    u64 file = PEEK(u64, area, vm_area_struct, vm_file);
    if (!file)
        return 0;

    u64 inode = PEEK(u64, file, file, f_inode), flags = PEEK(u64, area, vm_area_struct, vm_flags);
    u64 pages = (PEEK(u64, inode, inode, i_size) >> cpu->page_bits) + 1;
    u64 id = pages << 34 | (flags & SHARED) << 26 | (flags & EXECUTABLE) << 30;
    id |= (u32)PEEK(u64, inode, inode, i_ino);
    u64 index = (address - PEEK(u64, area, vm_area_struct, vm_start)) >> cpu->page_bits;
    index += PEEK(u64, area, vm_area_struct, vm_pgoff);
    u64 bytes = how & WRITE_FAULT ? 1ull << cpu->page_bits : FAULT_AROUND;
    add_page(FILE_FAULT, id, cached_page(PEEK(u64, file, file, f_mapping), index), 1, bytes);
    return 0;
}
#endif
