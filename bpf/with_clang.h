/* What the probes are written in, for clang and libbpf. It needs no header of the kernel's. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
#define __always_inline inline __attribute__((always_inline))

/* A tracepoint is typed, so that its probe reads the kernel's structures without a helper call. */
#define HOOK(where) __attribute__((section(where), used))
char licence[] HOOK("license") = "GPL"; /* the kernel keeps its tracing helpers from any other */

enum { HASH = 1, ARRAY = 2, PERCPU_ARRAY = 6, LRU_HASH = 9 };
#define MAP(kind, name, key_type, value_type, entries) \
    struct {                                           \
        int (*type)[kind];                             \
        int (*max_entries)[entries];                   \
        int (*key_size)[sizeof(key_type)];             \
        int (*value_size)[sizeof(value_type)];         \
    } name HOOK(".maps")

static void *(*const bpf_map_lookup_elem)(void *, const void *) = (void *)1;
static long (*const bpf_map_update_elem)(void *, const void *, const void *, u64) = (void *)2;
static long (*const bpf_map_delete_elem)(void *, const void *) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u32 (*const bpf_get_prandom_u32)(void) = (void *)7;
static u64 (*const bpf_get_current_pid_tgid)(void) = (void *)14;
static long (*const bpf_get_current_comm)(void *, u32) = (void *)16;
static u64 (*const bpf_get_current_cgroup_id)(void) = (void *)80;
static long (*const bpf_probe_read_kernel)(void *, u32, const void *) = (void *)113;
static long (*const bpf_probe_read_kernel_str)(void *, u32, const void *) = (void *)115;

#define LOOKUP(map, key) bpf_map_lookup_elem(&map, key)
#define UPDATE(map, key, value) bpf_map_update_elem(&map, key, value, 0)
#define DELETE(map, key) bpf_map_delete_elem(&map, key)

/* A member of what a tracepoint gave. Every argument is one word, or a path of members. */
#define FIELD(type, base, structure, member) ((type)((struct structure *)(base))->member)

/* The same of any other address, at the price of a helper call. */
#define PEEK(type, base, structure, member) READ(type, ADDRESS(base, structure, member))
#define ADDRESS(base, structure, member) \
    ((base) + __builtin_preserve_field_info(((struct structure *)0)->member, 0))

/* A pointer's low half, as a number that the verifier lets us compute with. */
#define LOW_HALF(pointer)                                                \
    ({                                                                   \
        u32 half_;                                                       \
        asm volatile("%0 = %1" : "=w"(half_) : "w"((u32)(u64)(pointer))); \
        half_;                                                           \
    })

/* Only the members that are used. libbpf looks up where the running kernel has each. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct {
    unsigned int flags;
    int nr_cpus_allowed, pid, tgid;
};
struct kernfs_node {
    u64 id;
};
struct cgroup_root {
    int hierarchy_id;
};
struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};
struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
    struct cgroup_root *root;
};
struct kobject {
    const char *name;
};
struct device {
    struct kobject kobj;
    struct device *parent;
};
struct net_device {
    int ifindex;
    struct device dev;
};
struct hstate {
    unsigned int nr_huge_pages_node[1], free_huge_pages_node[1];
};
struct xa_node {
    unsigned char shift;
    void *slots[64];
};
struct xarray {
    void *xa_head;
};
struct address_space {
    struct xarray i_pages;
};
struct inode {
    unsigned short i_mode;
    unsigned long i_ino;
    long long i_size;
};
struct file {
    struct inode *f_inode;
    struct address_space *f_mapping;
};
struct vm_area_struct {
    unsigned long vm_start, vm_flags, vm_pgoff;
    struct file *vm_file;
};
struct socket {
    struct file *file;
};
struct sock {
    u16 sk_protocol;
    struct socket *sk_socket;
};
struct sk_buff {
    struct net_device *dev;
    struct sock *sk;
    unsigned int len, end;
    int skb_iif;
    unsigned char *head;
};
struct skb_shared_info {
    unsigned short gso_segs;
};
#pragma clang attribute pop
