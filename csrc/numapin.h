/* The planner's core: no I/O and no globals. docs/algorithm.md explains both calls. */
#ifndef NUMAPIN_H
#define NUMAPIN_H

#include <stdbool.h>
#include <stdint.h>

/* build_ffi.py hands cffi the text between the two markers. */
/* cdef begin */
#define NP_MAX_NODES 1024
#define NP_MAX_AMOUNTS 32
#define NP_MAX_QUANTITY 0x10000000000000
#define NP_MAX_PENALTY 0xffffff
#define NP_DEFAULT_STEPS 100000000

enum np_status { NP_OK, NP_INVALID, NP_NO_MEMORY };
enum np_rule { NP_NESTED, NP_KUBELET };
enum np_policy { NP_NONE, NP_BEST_EFFORT, NP_RESTRICTED, NP_SINGLE_NUMA_NODE };

/* Nodes go by position, in ascending order of their ids. */
struct np_machine {
    int nodes;
    const uint8_t *distances; /* nodes x nodes, or NULL for all alike */
};

struct np_rules {
    enum np_rule rule;
    enum np_policy policy;
    bool prefer_closest;
    int64_t max_steps;
};

/* The caller keeps 0 <= free <= capacity <= NP_MAX_QUANTITY on every node. */
struct np_amount {
    const int64_t *capacity;
    const int64_t *free;
    int64_t request; /* positive */
    int resource;    /* below NP_MAX_AMOUNTS; amounts of one resource share a node set */
};

struct np_request {
    int amounts;
    const struct np_amount *amount;
    const uint32_t *penalty; /* per node, or NULL; the least sum breaks ties after distance */
};

struct np_verdict {
    bool admit;
    bool preferred;
    bool optimal; /* false: the step bound cut the search, so the answer is unproven */
};

/* Bit r of ret_uses[node] says that resource r draws on that node. */
enum np_status np_fit(const struct np_machine *machine, const struct np_rules *rules,
                      const struct np_request *request, struct np_verdict *ret,
                      uint32_t *ret_uses);

/* Masks are `words` little-endian words, in which bit n is the node with id n. */
struct np_hints {
    int words;
    const uint64_t *machine;
    int resources;
    const int *count; /* hints per resource; the arrays below run through all of them */
    const uint64_t *mask;
    const bool *any_node;
    const bool *preferred;
};

/* An empty ret_mask stands for "any node". */
enum np_status np_merge(const struct np_machine *machine, const struct np_rules *rules,
                        const struct np_hints *hints, struct np_verdict *ret, uint64_t *ret_mask);
/* cdef end */

#endif
