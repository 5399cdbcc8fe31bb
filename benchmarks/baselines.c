/*
 * Tuned in the baselines' favour: no allocation, each subset's sum from a smaller one's, prefixes
 * intersected once, and no search for a non-preferred hint that the policy would refuse anyway.
 */
#include "baselines.h"

#include <string.h>

enum { MAX_RESOURCES = 4, MAX_SUBSETS = 1 << 16 };

static struct hints {
    int count;
    uint16_t mask[MAX_SUBSETS];
    bool preferred[MAX_SUBSETS];
} hints[MAX_RESOURCES];

static void list_hints(int nodes, const struct np_amount *amount, struct hints *ret)
{
    static int64_t capacity[MAX_SUBSETS], available[MAX_SUBSETS];
    static uint8_t width[MAX_SUBSETS];
    int count = 0, least = nodes;

    for (int node = 0; node < nodes; node++)
        for (int rest = 0, mask = 1 << node; rest < 1 << node; rest++, mask++) {
            capacity[mask] = capacity[rest] + amount->capacity[node];
            available[mask] = available[rest] + amount->free[node];
            width[mask] = (uint8_t)(width[rest] + 1);
            least = capacity[mask] >= amount->request && width[mask] < least ? width[mask] : least;
            ret->mask[count] = (uint16_t)mask;
            count += available[mask] >= amount->request;
        }
    for (int i = 0; i < count; i++)
        ret->preferred[i] = width[ret->mask[i]] == least;
    ret->count = count;
}

/* Preferred beats non-preferred, then fewer nodes, then the lower mask. */
static uint32_t rank_of(uint32_t mask, bool preferred)
{
    return (uint32_t)!preferred << 24 | (uint32_t)__builtin_popcount(mask) << 16 | mask;
}

static uint32_t walk(int resource, int resources, uint32_t prefix, bool preferred)
{
    const struct hints *list = &hints[resource];
    uint32_t best = UINT32_MAX;

    for (int i = 0; i < list->count; i++) {
        uint32_t mask = prefix & list->mask[i];
        bool still = preferred && list->preferred[i] && (!resource || list->mask[i] == prefix);
        uint32_t rank = resource + 1 < resources && resource + 1 < MAX_RESOURCES ? walk(resource + 1, resources, mask, still)
                        : mask                   ? rank_of(mask, still)
                                                 : UINT32_MAX;
        best = rank < best ? rank : best;
    }
    return best;
}

uint32_t baseline_cross_product(int nodes, const struct np_request *request)
{
    for (int r = 0; r < request->amounts; r++)
        list_hints(nodes, &request->amount[r], &hints[r]);
    uint32_t best = walk(0, request->amounts, (1u << nodes) - 1, true);
    return best >> 24 ? 0 : best & 0xffff;
}

uint32_t baseline_pruned(int nodes, const struct np_request *request)
{
    static uint8_t reached[MAX_SUBSETS]; /* how many resources a preferred prefix has passed */
    uint32_t best = UINT32_MAX;

    memset(reached, 0, (size_t)1 << nodes);
    for (int r = 0; r < request->amounts; r++) {
        list_hints(nodes, &request->amount[r], &hints[r]);
        for (int i = 0; i < hints[r].count; i++) {
            uint32_t mask = hints[r].mask[i];
            if (hints[r].preferred[i] && reached[mask] == r && ++reached[mask] == request->amounts)
                best = rank_of(mask, true) < best ? rank_of(mask, true) : best;
        }
    }
    return best == UINT32_MAX ? 0 : best & 0xffff;
}
