/* Merges explicit hint lists without walking their cross product. */
#include <string.h>

#include "arena.h"
#include "numapin.h"

enum { MAX_WORDS = NP_MAX_NODES / 64, MAX_RESOURCES = 256, MAX_STATE_WORDS = 1 << 21 };

struct merge {
    const struct np_machine *machine;
    const struct np_rules *rules;
    const struct np_hints *hints;
    int words;
    int first[MAX_RESOURCES + 1];         /* each resource's first hint */
    const uint64_t *chain[MAX_RESOURCES]; /* the masks chosen so far */
    int target;                           /* the width that a non-preferred result aims for */
    uint64_t *best;
    bool found, cut;
    int64_t steps;
    struct arena arena;
};

/* Distinct masks, in order of arrival. */
struct mask_set {
    int count, room, slots;
    uint64_t *mask;
    int *slot;
};

static const uint64_t *mask_of(const struct merge *m, int hint)
{
    return m->hints->mask + (size_t)hint * (size_t)m->words;
}

static int width_of(const struct merge *m, const uint64_t *mask)
{
    int width = 0;

    for (int i = 0; i < m->words; i++)
        width += __builtin_popcountll(mask[i]);
    return width;
}

static bool within(const struct merge *m, const uint64_t *inner, const uint64_t *outer)
{
    for (int i = 0; i < m->words; i++)
        if (inner[i] & ~outer[i])
            return false;
    return true;
}

static bool intersect(const struct merge *m, const uint64_t *a, const uint64_t *b, uint64_t *ret)
{
    uint64_t any = 0;

    for (int i = 0; i < m->words; i++)
        any |= ret[i] = a[i] & b[i];
    return any;
}

static int distance_of(struct merge *m, const uint64_t *mask)
{
    int position[NP_MAX_NODES], count = 0, seen = 0, sum = 0;

    for (int i = 0; i < m->words; i++)
        for (uint64_t left = m->hints->machine[i]; left; left &= left - 1, seen++)
            if (mask[i] & left & -left)
                position[count++] = seen;
    for (int a = 0; a < count; a++)
        for (int b = 0; b < count; b++)
            sum += m->machine->distances[position[a] * m->machine->nodes + position[b]];
    m->steps -= seen + count * count;
    return sum;
}

static bool beats_best(struct merge *m, const uint64_t *mask)
{
    if (!m->found)
        return true;
    int width = width_of(m, mask), best = width_of(m, m->best);
    if (width != best)
        return width <= m->target ? best > m->target || width > best
                                  : best > m->target && width < best;
    if (m->rules->rule == NP_KUBELET && m->rules->prefer_closest && m->machine->distances &&
        m->rules->policy != NP_SINGLE_NUMA_NODE) {
        int farther = distance_of(m, mask) - distance_of(m, m->best);
        if (farther)
            return farther < 0;
    }
    for (int i = m->words; i--;)
        if (mask[i] != m->best[i])
            return mask[i] < m->best[i];
    return false;
}

static void keep(struct merge *m, const uint64_t *mask)
{
    memcpy(m->best, mask, sizeof *mask * (size_t)m->words);
    m->found = true;
}

static bool usable_as_preferred(const struct merge *m, int hint)
{
    return m->hints->preferred[hint] &&
           (m->rules->policy != NP_SINGLE_NUMA_NODE || m->hints->any_node[hint] ||
            width_of(m, mask_of(m, hint)) == 1);
}

/* Can this resource and the later ones each add a preferred hint around chain[0]? */
static bool completes(struct merge *m, int resource, int length)
{
    if (resource == m->hints->resources)
        return true;
    int begin = m->first[resource], end = m->first[resource + 1];

    /* A hint that adds nothing to the chain is as good as any other. */
    for (int hint = begin; hint < end; hint++, m->steps -= 1 + length) {
        bool known = m->hints->any_node[hint];
        for (int i = 0; i < length && !known; i++)
            known = !memcmp(m->chain[i], mask_of(m, hint), sizeof(uint64_t) * (size_t)m->words);
        if (known && usable_as_preferred(m, hint))
            return completes(m, resource + 1, length);
    }
    for (int hint = begin; hint < end && length && m->rules->rule == NP_NESTED; hint++) {
        const uint64_t *mask = mask_of(m, hint);
        bool nests = usable_as_preferred(m, hint) && within(m, m->chain[0], mask);
        for (int i = 1; i < length && nests; i++)
            nests = within(m, m->chain[i], mask) || within(m, mask, m->chain[i]);
        if ((m->steps -= length * m->words) < 0) {
            m->cut = true;
            break;
        }
        m->chain[length] = mask;
        if (nests && completes(m, resource + 1, length + 1))
            return true;
    }
    return false;
}

/* A preferred result is the narrowest of its hints, so each hint is tried in that role. */
static void find_preferred(struct merge *m)
{
    uint64_t mask[MAX_WORDS];

    if (completes(m, 0, 0))
        keep(m, m->hints->machine);
    for (int hint = 0; hint < m->first[m->hints->resources] && !m->cut; hint++) {
        if (m->hints->any_node[hint] || !usable_as_preferred(m, hint))
            continue;
        m->chain[0] = mask_of(m, hint);
        if (intersect(m, m->chain[0], m->hints->machine, mask) && beats_best(m, mask) &&
            completes(m, 0, 1))
            keep(m, mask);
        m->cut |= m->steps < 0;
    }
}

static void set_create(struct merge *m, int64_t wanted, struct mask_set *ret)
{
    int most = MAX_STATE_WORDS / m->words;

    *ret = (struct mask_set){.room = wanted < most ? (int)wanted : most, .slots = 2};
    while (ret->slots < 2 * ret->room)
        ret->slots *= 2;
    ret->mask = TAKE(&m->arena, uint64_t, ret->room * m->words);
    ret->slot = TAKE(&m->arena, int, ret->slots);
}

static void set_clear(struct mask_set *set)
{
    set->count = 0;
    memset(set->slot, 0xff, sizeof *set->slot * (size_t)set->slots);
}

static void set_add(struct merge *m, struct mask_set *set, const uint64_t *mask)
{
    size_t bytes = sizeof *mask * (size_t)m->words;
    uint64_t hash = 0;
    int at;

    for (int i = 0; i < m->words; i++)
        hash = (hash ^ hash >> 29 ^ mask[i]) * 0x9e3779b97f4a7c15u;
    for (at = (int)(hash >> 40) & (set->slots - 1); set->slot[at] >= 0;
         at = (at + 1) & (set->slots - 1), m->steps--)
        if (!memcmp(set->mask + set->slot[at] * m->words, mask, bytes))
            return;
    if (set->count == set->room) {
        m->cut = true;
        return;
    }
    memcpy(set->mask + set->count * m->words, mask, bytes);
    set->slot[at] = set->count++;
}

static int widest_of_narrowest(const struct merge *m)
{
    int widest = 0;

    for (int r = 0; r < m->hints->resources; r++) {
        int narrowest = -1;
        for (int hint = m->first[r]; hint < m->first[r + 1]; hint++) {
            int width = width_of(m, mask_of(m, hint));
            if (!m->hints->any_node[hint] && (narrowest < 0 || width < narrowest))
                narrowest = width;
        }
        widest = narrowest > widest ? narrowest : widest;
    }
    return widest;
}

/* Out of steps, the fold carries on with its first mask alone, to end on a real result. */
static bool may_go_on(struct merge *m, int index)
{
    bool stop = index > 0 && m->steps < 0;

    m->cut |= stop;
    return !stop;
}

/* Folds in one resource at a time, keeping each distinct intersection once. */
static void find_other(struct merge *m)
{
    int64_t room = 1, subsets = (int64_t)1 << (m->machine->nodes < 30 ? m->machine->nodes : 30);
    struct mask_set sets[2], *now = sets, *next = sets + 1;
    uint64_t mask[MAX_WORDS];

    for (int r = 0; r < m->hints->resources && room < subsets; r++)
        room *= m->hints->count[r];
    set_create(m, room < subsets ? room : subsets, now);
    set_create(m, room < subsets ? room : subsets, next);
    set_clear(now);
    set_add(m, now, m->hints->machine);
    for (int r = 0; r < m->hints->resources; r++) {
        set_clear(next);
        for (int i = 0; i < now->count && may_go_on(m, i); i++)
            for (int hint = m->first[r]; hint < m->first[r + 1]; hint++, m->steps -= 4 * m->words)
                if (intersect(m, now->mask + i * m->words,
                              m->hints->any_node[hint] ? m->hints->machine : mask_of(m, hint), mask))
                    set_add(m, next, mask);
        next = now;
        now = sets + (now == sets);
    }
    m->target = m->rules->rule == NP_KUBELET ? widest_of_narrowest(m) : 0;
    for (int i = 0; i < now->count && may_go_on(m, i); i++)
        if (beats_best(m, now->mask + i * m->words))
            keep(m, now->mask + i * m->words);
}

static enum np_status decide(struct merge *m, struct np_verdict *ret)
{
    bool single = m->rules->policy == NP_SINGLE_NUMA_NODE;

    if (setjmp(m->arena.out_of_memory))
        return NP_NO_MEMORY;
    find_preferred(m);
    ret->preferred = m->found;
    ret->admit = m->found || m->rules->policy == NP_BEST_EFFORT;
    m->steps = m->rules->max_steps;
    if (!m->found && !single)
        find_other(m);
    if (!m->found)
        keep(m, m->hints->machine);
    if (single && m->rules->rule == NP_KUBELET && within(m, m->hints->machine, m->best))
        memset(m->best, 0, sizeof *m->best * (size_t)m->words);
    ret->optimal = !m->cut;
    arena_release(&m->arena, (struct arena_mark){0});
    return NP_OK;
}

enum np_status np_merge(const struct np_machine *machine, const struct np_rules *rules,
                        const struct np_hints *hints, struct np_verdict *ret, uint64_t *ret_mask)
{
    struct merge m = {.machine = machine, .rules = rules, .hints = hints, .words = hints->words,
                      .best = ret_mask, .steps = rules->max_steps};

    if (hints->words < 1 || hints->words > MAX_WORDS || hints->resources < 0 ||
        hints->resources >= MAX_RESOURCES || machine->nodes < 1 ||
        machine->nodes != width_of(&m, hints->machine))
        return NP_INVALID;
    for (int r = 0; r < hints->resources; r++) {
        if (hints->count[r] < 1 || hints->count[r] > (1 << 22))
            return NP_INVALID;
        m.first[r + 1] = m.first[r] + hints->count[r];
    }
    memset(ret_mask, 0, sizeof *ret_mask * (size_t)hints->words);
    *ret = (struct np_verdict){.admit = true, .optimal = true};
    return rules->policy == NP_NONE ? NP_OK : decide(&m, ret);
}
