/*
 * Packets by physical device, direction and CPU. A device goes by its parent on the bus, whose
 * name is the same in every network namespace. Bonds, bridges, VLANs and veths have no parent.
 *
 * To follow a packet through those, it is stamped where it begins. A received one is stamped by
 * its buffer, which its clones share. A sent one is stamped by its sk_buff, because routing it
 * takes its socket away and may copy its buffer.
 */

enum { ETHERNET_HEADER = 14, LARGEST_FRAME = 1514, UDP = 17, LOOPBACK = 1, STAMP_BITS = 16 };
enum { UNKNOWN_DEVICE, NO_DEVICE }; /* any other is a physical one */
enum { KNOWN_SENDER, UNKNOWN_SENDER };

struct stamp {
    u32 address;
    u32 device;
    u32 cpu;
    u32 sender;
};

MAP(ARRAY, stamps, u32, struct stamp, 65536);

static __always_inline struct stamp *stamp_at(u32 address)
{
    u32 index = address * MIXER >> (64 - STAMP_BITS);
    return (struct stamp *)LOOKUP(stamps, &index);
}

static __always_inline void put_stamp(u32 address, u32 device, u32 cpu, u32 sender)
{
    struct stamp *stamp = stamp_at(address);
    if (stamp)
        *stamp = (struct stamp){address, device, cpu, sender};
}

/* One sk_buff holds several where GSO or GRO has merged them. */
static __always_inline u32 packets_in(u64 skb, u32 bytes)
{
    if (bytes <= LARGEST_FRAME)
        return 1;
    u64 shared = PEEK(u64, skb, sk_buff, head) + PEEK(u32, skb, sk_buff, end);
    u32 segments = PEEK(u16, shared, skb_shared_info, gso_segs);
    return segments ? segments : 1;
}

static __always_inline void add_packet(struct cpu *cpu, enum kind kind, struct key key, u64 skb,
                                       u32 header, u64 parent)
{
    u32 bytes = FIELD(u32, skb, sk_buff, len) + header;
    struct total *first = add(cpu, kind, key, packets_in(skb, bytes), bytes);
    if (first)
        bpf_probe_read_kernel_str(first->name, sizeof first->name,
                                  (void *)PEEK(u64, parent, device, kobj.name));
}

HOOK("tp_btf/netif_receive_skb")
int on_receive(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    u64 skb = ctx->at[0];
    u64 netdev = FIELD(u64, skb, sk_buff, dev);
    u64 parent = FIELD(u64, netdev, net_device, dev.parent);
    u32 device = LOW_HALF(parent), address = LOW_HALF(skb);

    if (device) {
        u64 buffer = FIELD(u64, skb, sk_buff, head);
        put_stamp(LOW_HALF(buffer), device, cpu->number, 0);
        put_stamp(address, device, cpu->number, 0);
        add_packet(cpu, RECEIVED, (struct key){.id = device}, skb, ETHERNET_HEADER, parent);
        if (!cpu->first_device)
            cpu->first_device = device;
    } else if (cpu->is_timed && !cpu->first_device) {
        struct stamp *stamp = stamp_at(address);
        int is_stamped = stamp && stamp->address == address;
        cpu->first_device = is_stamped ? stamp->device : NO_DEVICE;
        cpu->first_sender = is_stamped ? stamp->sender : 0;
    }
    return 0;
}

/* Before any queue, so this is the sender's CPU. A packet comes by once for each device. */
HOOK("tp_btf/net_dev_queue")
int on_transmit(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    u64 skb = ctx->at[0];
    u64 netdev = FIELD(u64, skb, sk_buff, dev);
    u64 parent = FIELD(u64, netdev, net_device, dev.parent);
    u64 sock = FIELD(u64, skb, sk_buff, sk);
    u32 device = LOW_HALF(parent), address = LOW_HALF(skb);
    struct key key = {.id = device};

    if (sock) {
        key.owner = socket_owner(cpu, sock);
    } else {
        struct stamp *stamp = stamp_at(address);
        if (stamp && stamp->address == address)
            key.owner = stamp->sender;
        else
            key.detail = UNKNOWN_SENDER;
        if (stamp && device)
            stamp->address = 0;
    }

    if (device) {
        add_packet(cpu, SENT, key, skb, 0, parent);
    } else if (!FIELD(u32, skb, sk_buff, skb_iif)) { /* it began on this host */
        u64 buffer = FIELD(u64, skb, sk_buff, head);
        put_stamp(LOW_HALF(buffer), NO_DEVICE, 0, key.owner);
        put_stamp(address, NO_DEVICE, 0, key.owner);
        if (key.owner && FIELD(u32, netdev, net_device, ifindex) != LOOPBACK)
            add(cpu, HANDED_ON, key, 1, 0);
    }
    return 0;
}

/* The detail is the CPU on which the packet arrived. */
static __always_inline void add_read(struct cpu *cpu, u32 owner, u64 skb, u32 buffer, u32 bytes)
{
    struct key key = {UNKNOWN_DEVICE, owner, 0};
    struct stamp *stamp = stamp_at(buffer);

    if (stamp && stamp->address == buffer) {
        key.id = stamp->device;
        key.detail = stamp->cpu;
    }
    add(cpu, SOCKET_READ, key, packets_in(skb, bytes), bytes);
}

HOOK("tp_btf/skb_copy_datagram_iovec")
int on_stream_read(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    u32 owner = cpu ? current_owner(cpu) : 0, bytes = ctx->at[1];
    if (!owner)
        return 0;

    u64 skb = ctx->at[0];
    u64 sock = FIELD(u64, skb, sk_buff, sk);
    u64 buffer = FIELD(u64, skb, sk_buff, head);
    if (!FIELD(u32, skb, sk_buff, skb_iif)) /* of a UNIX socket, or the like */
        add(cpu, SOCKET_READ, (struct key){NO_DEVICE, owner, 0}, 1, bytes);
    else if (!sock || FIELD(u16, sock, sock, sk_protocol) != UDP)
        add_read(cpu, owner, skb, LOW_HALF(buffer), bytes);
    return 0;
}

#ifdef REGISTER
/* UDP copies a small packet without passing the tracepoint above. */
HOOK("kprobe/skb_consume_udp")
int on_datagram_read(struct arguments *ctx)
{
    struct cpu *cpu = this_cpu();
    u32 owner = cpu ? current_owner(cpu) : 0;
    u64 skb = REGISTER(1);
    int bytes = REGISTER(2); /* negative for a peek */

    if (owner && bytes >= 0)
        add_read(cpu, owner, skb, PEEK(u64, skb, sk_buff, head), bytes);
    return 0;
}
#endif
