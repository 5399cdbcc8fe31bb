/* The alignment rules and policies, expressed as covering searches. */
#include <string.h>

#include "cover.h"

struct fit {
    struct search search;
    const struct np_request *request;
    int *all; /* every node */
    /* Resources of one least width share a node set: a level. The widest comes first. */
    int levels;
    int width[NP_MAX_AMOUNTS];
    uint32_t resources[NP_MAX_AMOUNTS]; /* of this level and of those inside it */
};

struct inside {
    struct fit *fit;
    int level;
};

/* Most requests end here: whatever fits on one node is preferred there, under either rule. */
static int best_single_node(const struct search *s, const struct np_request *request)
{
    const struct np_amount *amount = request->amount;
    int64_t least = NO_COST;
    int best = -1;

    for (int node = 0; node < s->nodes && least; node++) {
        int a = 0;
        while (a < request->amounts && amount[a].free[node] >= amount[a].request)
            a++;
        if (a == request->amounts && node_cost(s, node) < least) {
            least = node_cost(s, node);
            best = node;
        }
    }
    return best;
}

static bool totals_suffice(int nodes, const struct np_request *request)
{
    for (int a = 0; a < request->amounts; a++) {
        int64_t total = 0;
        for (int node = 0; node < nodes && total < request->amount[a].request; node++)
            total += request->amount[a].free[node];
        if (total < request->amount[a].request)
            return false;
    }
    return true;
}

static void describe(const struct fit *f, uint32_t resources, bool empty_machine, struct cover *ret)
{
    ret->count = f->search.nodes;
    ret->node = f->all;
    ret->dims = 0;
    ret->accept = NULL;
    for (int a = 0; a < f->request->amounts; a++) {
        const struct np_amount *amount = &f->request->amount[a];
        if (resources >> amount->resource & 1) {
            ret->have[ret->dims] = empty_machine ? amount->capacity : amount->free;
            ret->need[ret->dims++] = amount->request;
        }
    }
}

/* The fewest nodes that hold `need`, which all nodes together do. */
static int fewest_for(int nodes, const int64_t *have, int64_t need)
{
    int taken = 0;

    if (have[0] >= need) /* nodes are mostly alike */
        return 1;
    /* One pass for each distinct amount, largest first. */
    for (int64_t below = INT64_MAX;;) {
        int64_t largest = 0;
        int equal = 0;
        for (int node = 0; node < nodes; node++) {
            int64_t value = have[node] < below ? have[node] : 0;
            equal = value > largest ? 1 : equal + (value == largest);
            largest = value > largest ? value : largest;
        }
        for (; equal; equal--)
            if (taken++, (need -= largest) <= 0)
                return taken;
        below = largest;
    }
}

static int least_possible_width(const struct cover *cover)
{
    int width = 1;

    for (int d = 0; d < cover->dims; d++) {
        int fewest = fewest_for(cover->count, cover->have[d], cover->need[d]);
        width = fewest > width ? fewest : width;
    }
    return width;
}

/* Takes the node that meets most of what is missing, until nothing is. */
static int greedy(struct search *s, const struct cover *cover, int *ret)
{
    bool *taken = TAKE(&s->arena, bool, s->nodes);
    int64_t missing[MAX_DIMS];
    int width = 0;

    memset(taken, 0, (size_t)s->nodes);
    memcpy(missing, cover->need, sizeof *missing * (size_t)cover->dims);
    for (;;) {
        double most = 0;
        int best = -1;
        for (int node = 0; node < s->nodes; node++) {
            double share = 0;
            for (int d = 0; d < cover->dims && !taken[node]; d++)
                if (missing[d] > 0) {
                    int64_t have = cover->have[d][node];
                    share += (double)(have < missing[d] ? have : missing[d]) / (double)cover->need[d];
                }
            if (share > most) {
                most = share;
                best = node;
            }
        }
        if (best < 0)
            return width;
        taken[best] = true;
        ret[width++] = best;
        for (int d = 0; d < cover->dims; d++)
            missing[d] -= cover->have[d][best];
    }
}

/* Widens the cover until a set exists. Each width gets half the steps that are left. */
static int narrowest(struct search *s, struct cover *cover, bool cheapest, int *ret)
{
    int enough = s->nodes;
    int *fallback = NULL;

    for (cover->width = least_possible_width(cover); cover->width <= enough; cover->width++) {
        int64_t saved = s->steps / 2;
        s->steps -= saved;
        bool found = cheapest ? cover_best(s, cover, ret) : cover_any(s, cover, ret);
        s->steps += saved;
        if (found)
            return cover->width;
        if (s->cut && !fallback) {
            fallback = TAKE(&s->arena, int, s->nodes);
            enough = greedy(s, cover, fallback);
        }
        if (s->steps <= 0)
            break;
    }
    s->cut = true;
    if (!fallback)
        return greedy(s, cover, ret);
    memcpy(ret, fallback, sizeof *ret * (size_t)enough);
    return enough;
}

static void find_levels(struct fit *f, uint32_t resources, int *scratch)
{
    f->levels = 0;
    for (; resources; resources &= resources - 1) {
        uint32_t resource = resources & -resources;
        struct cover cover;
        describe(f, resource, true, &cover);
        int width = cover.dims == 1 ? least_possible_width(&cover)
                                    : narrowest(&f->search, &cover, false, scratch);
        int at = 0;
        while (at < f->levels && f->width[at] > width)
            at++;
        if (at == f->levels || f->width[at] < width) {
            for (int level = f->levels++; level > at; level--) {
                f->width[level] = f->width[level - 1];
                f->resources[level] = f->resources[level - 1];
            }
            f->width[at] = width;
            f->resources[at] = 0;
        }
        f->resources[at] |= resource;
    }
    for (int level = f->levels - 2; level >= 0; level--)
        f->resources[level] |= f->resources[level + 1];
}

static bool find_set(struct fit *f, int level, const int *nodes, int count, bool cheapest, int *ret);

static bool holds_inner_sets(void *context, const int *nodes)
{
    const struct inside *outer = context;
    int inner[NP_MAX_NODES];

    return find_set(outer->fit, outer->level + 1, nodes, outer->fit->width[outer->level], false,
                    inner);
}

/* Steers the search: a set must hold enough of the nodes that an inner level can use. */
static void require_room_for(struct fit *f, int level, struct cover *outer)
{
    struct search *s = &f->search;
    int *eligible = TAKE(&s->arena, int, outer->count);
    int64_t *counter = TAKE(&s->arena, int64_t, s->nodes);
    struct cover inner;

    describe(f, f->resources[level], false, &inner);
    inner.node = outer->node;
    inner.count = outer->count;
    inner.width = f->width[level];
    for (int c = 0; c < outer->count; c++)
        counter[outer->node[c]] = 0;
    for (int c = cover_eligible(s, &inner, eligible); c--;)
        counter[eligible[c]] = 1;
    outer->have[outer->dims] = counter;
    outer->need[outer->dims++] = inner.width;
}

/* A set for this level, out of `nodes`, inside which the narrower levels nest. */
static bool find_set(struct fit *f, int level, const int *nodes, int count, bool cheapest, int *ret)
{
    struct search *s = &f->search;
    struct arena_mark mark = s->arena.at;
    struct inside context = {f, level};
    struct cover cover;

    describe(f, f->resources[level], false, &cover);
    cover.node = nodes;
    cover.count = count;
    cover.width = f->width[level];
    if (level + 1 < f->levels) {
        if (!find_set(f, level + 1, nodes, count, false, ret))
            return false;
        for (int inner = level + 1; inner < f->levels; inner++)
            require_room_for(f, inner, &cover);
        cover.accept = holds_inner_sets;
        cover.context = &context;
    }
    s->steps -= 50;
    bool found = cheapest ? cover_best(s, &cover, ret) : cover_any(s, &cover, ret);
    arena_release(&s->arena, mark);
    return found;
}

static bool place_preferred(struct fit *f, uint32_t *ret_uses)
{
    struct search *s = &f->search;
    const int *outer = f->all;
    int64_t budget = s->steps;

    for (int level = 0, count = s->nodes; level < f->levels; level++) {
        int *set = TAKE(&s->arena, int, f->width[level]);
        uint32_t inner = level + 1 < f->levels ? f->resources[level + 1] : 0;
        /* A set that was found must not be lost for want of steps to look inside it. */
        if (level && s->steps < budget / 8)
            s->steps = budget / 8;
        if (!find_set(f, level, outer, count, true, set)) {
            memset(ret_uses, 0, sizeof *ret_uses * (size_t)s->nodes);
            return false;
        }
        outer = set;
        count = f->width[level];
        for (int i = 0; i < count; i++)
            ret_uses[set[i]] |= f->resources[level] & ~inner;
    }
    return true;
}

static void place_wide(struct fit *f, const struct np_rules *rules, uint32_t resources,
                       struct np_verdict *ret, uint32_t *ret_uses)
{
    struct search *s = &f->search;
    int *set = TAKE(&s->arena, int, s->nodes);

    f->all = TAKE(&s->arena, int, s->nodes);
    for (int node = 0; node < s->nodes; node++)
        f->all[node] = node;
    if (rules->policy != NP_NONE) {
        find_levels(f, resources, set);
        if (f->width[0] > 1 && (f->levels == 1 || rules->rule == NP_NESTED))
            ret->admit = ret->preferred = place_preferred(f, ret_uses);
    }
    if (!ret->admit && rules->policy != NP_RESTRICTED) {
        struct cover cover;
        describe(f, resources, false, &cover);
        s->steps = rules->max_steps;
        for (int i = narrowest(s, &cover, true, set); i--;)
            ret_uses[set[i]] = resources;
        ret->admit = true;
    }
    ret->optimal = !s->cut;
}

static enum np_status place_with_scratch(struct fit *f, const struct np_rules *rules,
                                         uint32_t resources, struct np_verdict *ret,
                                         uint32_t *ret_uses)
{
    f->search.steps = rules->max_steps;
    f->search.cut = false;
    f->search.arena.at = (struct arena_mark){0};
    if (setjmp(f->search.arena.out_of_memory))
        return NP_NO_MEMORY;
    place_wide(f, rules, resources, ret, ret_uses);
    arena_release(&f->search.arena, (struct arena_mark){0});
    return NP_OK;
}

enum np_status np_fit(const struct np_machine *machine, const struct np_rules *rules,
                      const struct np_request *request, struct np_verdict *ret,
                      uint32_t *ret_uses)
{
    bool nested = rules->rule == NP_NESTED, single = rules->policy == NP_SINGLE_NUMA_NODE;
    uint32_t resources = 0;
    struct fit f;

    if (machine->nodes < 1 || machine->nodes > NP_MAX_NODES || request->amounts < 0 ||
        request->amounts > NP_MAX_AMOUNTS)
        return NP_INVALID;
    for (int a = 0; a < request->amounts; a++) {
        const struct np_amount *amount = &request->amount[a];
        if (amount->request < 1 || amount->request > NP_MAX_QUANTITY || amount->resource < 0 ||
            amount->resource >= NP_MAX_AMOUNTS)
            return NP_INVALID;
        resources |= 1u << amount->resource;
    }
    f.request = request;
    f.search.nodes = machine->nodes;
    f.search.distances = nested || (rules->prefer_closest && !single) ? machine->distances : NULL;
    f.search.penalty = nested ? request->penalty : NULL;
    memset(ret_uses, 0, sizeof *ret_uses * (size_t)machine->nodes);
    *ret = (struct np_verdict){.optimal = true};

    int node = best_single_node(&f.search, request);
    if (node >= 0) {
        ret_uses[node] = resources;
        ret->admit = true;
        ret->preferred = rules->policy != NP_NONE;
        return NP_OK;
    }
    if (single || !totals_suffice(machine->nodes, request))
        return NP_OK;
    return place_with_scratch(&f, rules, resources, ret, ret_uses);
}
