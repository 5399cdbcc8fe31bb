/*
 * Packets by device, direction and CPU. A device goes by its parent on the bus, whose name is
 * the PCI address in every network namespace.
 */

enum { ETHERNET_HEADER = 14, LARGEST_FRAME = 1514, TCP = 6 };

struct interface {
    u64 net;
    u64 index;
};

/* By the time that a socket is read, its packet has only the index of the interface left. */
BPF_HASH(parents, struct interface, u64, 8192);

/* One copy of a packet's header costs less than a helper call for each of its members. */
#define COPY_OF(name, address)                       \
    u64 name[(OFFSET_SKB_HEAD + 8) / 8];             \
    bpf_probe_read_kernel(name, sizeof name, (void *)(address))
#define FIELD(type, copy, offset) (((type *)(copy))[(offset) / sizeof(type)])

static __always_inline int add_packet(struct key *key, u64 *skb, u32 header)
{
    u32 bytes = FIELD(u32, skb, OFFSET_SKB_LEN) + header, packets = 0;

    if (bytes > LARGEST_FRAME) { /* perhaps several, merged by GSO or GRO */
        u64 shared = FIELD(u64, skb, OFFSET_SKB_HEAD) + FIELD(u32, skb, OFFSET_SKB_END);
        packets = MEMBER(u16, shared, OFFSET_SHARED_SEGMENTS);
    }
    struct total *first = add(key, packets ? packets : 1, bytes);
    if (first)
        bpf_probe_read_kernel_str(first->name, sizeof first->name,
                                  (void *)POINTER(key->id, OFFSET_DEVICE_NAME));
    return first != 0;
}

int on_receive(struct bpf_raw_tracepoint_args *ctx)
{
    COPY_OF(skb, ctx->args[0]);
    u64 netdev = FIELD(u64, skb, OFFSET_SKB_DEV);
    struct key key = {.kind = KIND_RECEIVED, .id = POINTER(netdev, OFFSET_NETDEV_PARENT)};
    struct cpu_state *state = this_cpu(&key);

    if (!key.id || !state)
        return 0;
    key.detail = state->last_irq;
    if (add_packet(&key, skb, ETHERNET_HEADER)) {
        struct interface interface = {POINTER(netdev, OFFSET_NETDEV_NAMESPACE),
                                      MEMBER(u32, netdev, OFFSET_NETDEV_INDEX)};
        if (parents.update(&interface, &key.id))
            dropped.atomic_increment(0);
    }
    return 0;
}

int on_transmit(struct bpf_raw_tracepoint_args *ctx)
{
    u64 netdev = ctx->args[1];
    struct key key = {.kind = KIND_SENT, .id = POINTER(netdev, OFFSET_NETDEV_PARENT)};
    if (!key.id)
        return 0;

    COPY_OF(skb, ctx->args[0]);
    /* This may run in a softirq, so the socket tells whose packet it is, not the current task. */
    u64 socket = FIELD(u64, skb, OFFSET_SKB_SOCKET);
    if (socket)
        key.owner = owner_of(id_of(POINTER(socket, OFFSET_SOCKET_CGROUP)));
    key.cpu = bpf_get_smp_processor_id();
    add_packet(&key, skb, 0);
    return 0;
}

static __always_inline void add_read(u64 address)
{
    struct key key = {.kind = KIND_READ, .owner = owner_of(bpf_get_current_cgroup_id())};
    if (!key.owner)
        return;

    COPY_OF(skb, address);
    u64 namespaces = POINTER(bpf_get_current_task(), OFFSET_TASK_NAMESPACES);
    struct interface interface = {POINTER(namespaces, OFFSET_NAMESPACES_NET),
                                  FIELD(u32, skb, OFFSET_SKB_INTERFACE)};
    u64 *parent = parents.lookup(&interface);
    if (parent) {
        key.id = *parent;
        key.cpu = bpf_get_smp_processor_id();
        add_packet(&key, skb, 0);
    }
}

int on_stream_read(struct bpf_raw_tracepoint_args *ctx)
{
    u64 skb = ctx->args[0], socket = POINTER(skb, OFFSET_SKB_SOCKET);
    if (socket && MEMBER(u16, socket, OFFSET_SOCKET_PROTOCOL) == TCP)
        add_read(skb);
    return 0;
}

/* UDP copies a small packet without passing the tracepoint above. */
int on_datagram_read(struct pt_regs *ctx, u64 socket, u64 skb)
{
    add_read(skb);
    return 0;
}
