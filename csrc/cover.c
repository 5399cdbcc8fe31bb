/*
 * Branch and bound. A set is built from its last candidate to its first, so what is left to
 * choose from is always a prefix of the candidates, and sets come up in ascending mask order.
 */
#include "cover.h"

#include <string.h>

#include "closeness.h"

/* Most searches end within this, before the stronger bounds would have paid for themselves. */
enum { QUICK_STEPS = 6000, BLEND_ROUNDS = 60, MAX_PRICE = 1 << 20 };

struct walk {
    struct search *s;
    const struct cover *cover;
    int count, dims;
    int *node;
    int64_t *value; /* [candidate][dim], clipped to the need */
    int64_t *top;   /* [prefix][m][dim]: the most that m candidates of the prefix hold */
    int64_t need[MAX_DIMS];
    int64_t *link;    /* [depth][candidate]: what adding it to the chosen nodes costs */
    int64_t *deficit; /* [depth][dim] */
    int64_t *alone;
    int64_t price; /* of a unit of the blend, the last dim, in the distance bound */
    struct closeness *tree;
    int *chosen, *best;
    bool priced, found;
    int64_t limit; /* only cheaper sets are wanted */
    int64_t floor; /* the walk gives up when s->steps falls below this */
};

struct ranked {
    double score;
    int index;
};

static int64_t *top_of(const struct walk *w, int prefix, int m)
{
    return w->top + (prefix * (w->cover->width + 1) + m) * w->dims;
}

static bool reaches(int dims, const int64_t *one, const int64_t *others, const int64_t *need)
{
    for (int d = 0; d < dims; d++)
        if (one[d] + others[d] < need[d])
            return false;
    return true;
}

static void fill_top(struct walk *w)
{
    int width = w->cover->width, dims = w->dims;

    memset(w->top, 0, sizeof *w->top * (size_t)((width + 1) * dims));
    for (int c = 0; c < w->count; c++) {
        const int64_t *before = top_of(w, c, 0), *value = w->value + c * dims;
        int64_t *after = top_of(w, c + 1, 0);
        for (int d = 0; d < dims; d++) {
            after[d] = 0;
            for (int at = dims + d; at < (width + 1) * dims; at += dims) {
                int64_t with = before[at - dims] + value[d];
                after[at] = with > before[at] ? with : before[at];
            }
        }
    }
    w->s->steps -= w->count * width * dims;
}

/* Drops candidates that fall short even in the best company, until none does. */
static bool drop_hopeless(struct walk *w)
{
    int width = w->cover->width, dims = w->dims;

    for (int round = 0; w->count >= width; round++) {
        fill_top(w);
        if (!reaches(dims, top_of(w, 0, 0), top_of(w, w->count, width), w->need))
            return false;
        if (round == 3)
            return true;
        const int64_t *company = top_of(w, w->count, width - 1);
        int kept = 0;
        for (int c = 0; c < w->count; c++) {
            if (!reaches(dims, w->value + c * dims, company, w->need))
                continue;
            for (int d = 0; d < dims; d++)
                w->value[kept * dims + d] = w->value[c * dims + d];
            w->node[kept++] = w->node[c];
        }
        if (kept == w->count)
            return true;
        w->count = kept;
    }
    return false;
}

static bool prepare(struct walk *w, struct search *s, const struct cover *cover, int *best)
{
    int count = cover->count, width = cover->width, dims = cover->dims;

    w->s = s;
    w->cover = cover;
    w->count = count;
    w->dims = dims;
    w->best = best;
    w->tree = NULL;
    w->found = false;
    if (count < width)
        return false;
    w->node = TAKE(&s->arena, int, count);
    w->chosen = TAKE(&s->arena, int, 2 * width);
    w->value = TAKE(&s->arena, int64_t, count * dims);
    w->top = TAKE(&s->arena, int64_t, (count + 1) * (width + 1) * dims);
    w->link = TAKE(&s->arena, int64_t, count * width);
    w->deficit = TAKE(&s->arena, int64_t, (width + 1) * dims);
    for (int d = 0; d < dims; d++)
        w->need[d] = cover->need[d];
    for (int c = 0; c < count; c++) {
        w->node[c] = cover->node[c];
        for (int d = 0; d < dims; d++) {
            int64_t have = cover->have[d][cover->node[c]];
            w->value[c * dims + d] = have < w->need[d] ? have : w->need[d];
        }
    }
    return drop_hopeless(w);
}

static bool accepted(const struct walk *w, const int *nodes, int *ret_sorted)
{
    for (int i = 0, at; i < w->cover->width; i++) {
        for (at = i; at && ret_sorted[at - 1] > nodes[i]; at--)
            ret_sorted[at] = ret_sorted[at - 1];
        ret_sorted[at] = nodes[i];
        w->s->steps -= 1 + (i - at) / 4;
    }
    return !w->cover->accept || w->cover->accept(w->cover->context, ret_sorted);
}

static bool keep_if_accepted(struct walk *w, const int *nodes, int64_t cost)
{
    int *sorted = w->chosen + w->cover->width;

    if (!accepted(w, nodes, sorted))
        return false;
    memcpy(w->best, sorted, sizeof *sorted * (size_t)w->cover->width);
    w->found = true;
    w->limit = cost;
    return true;
}

static int64_t cost_to_come(struct walk *w, int prefix, int more)
{
    int depth = w->cover->width - more, last = w->dims - 1;
    const int64_t *company = top_of(w, prefix, more - 1), *deficit = w->deficit + depth * w->dims;

    for (int c = 0; c < w->count; c++)
        w->alone[c] = c < prefix && reaches(w->dims, w->value + c * w->dims, company, deficit)
                          ? w->link[depth * w->count + c] - w->price * w->value[c * w->dims + last]
                          : NO_COST;
    w->s->steps -= prefix * w->dims;
    int64_t least = closeness_bound(w->s, w->tree, w->alone, more);
    return least == NO_COST ? least : least + w->price * deficit[last];
}

static void start(struct walk *w)
{
    for (int c = 0; w->priced && c < w->count; c++)
        w->link[c] = node_cost(w->s, w->node[c]);
    for (int d = 0; d < w->dims; d++)
        w->deficit[d] = w->need[d];
}

/*
 * The closest nodes are seldom the roomiest. Paying each node for its worth, and charging for the
 * worth that is needed, bounds the cost at any price: take the price that bounds it best.
 */
static void set_price(struct walk *w)
{
    int64_t best = 0, highest = -NO_COST;

    w->priced = true;
    start(w);
    for (w->price = 0; w->price < MAX_PRICE && w->s->steps > 0; w->price += 1 + w->price / 2) {
        int64_t bound = cost_to_come(w, w->count, w->cover->width);
        if (bound <= highest)
            break;
        highest = bound;
        best = w->price;
    }
    w->price = best;
}

static void descend(struct walk *w, int prefix, int more, int64_t cost)
{
    int dims = w->dims, depth = w->cover->width - more;
    int64_t *link = w->link + depth * w->count, *deficit = w->deficit + depth * dims;
    int64_t bound = cost + (w->tree && more > 1 ? cost_to_come(w, prefix, more) : 0);

    for (int c = more - 1; c < prefix && bound < w->limit && w->s->steps >= w->floor; c++) {
        int64_t next = w->priced ? cost + link[c] : 0;
        w->s->steps -= 2;
        if (next >= w->limit ||
            !reaches(dims, w->value + c * dims, top_of(w, c, more - 1), deficit))
            continue;
        w->chosen[more - 1] = w->node[c];
        if (more == 1) {
            keep_if_accepted(w, w->chosen, next);
            continue;
        }
        for (int d = 0; d < dims; d++)
            deficit[dims + d] = deficit[d] - w->value[c * dims + d];
        for (int other = 0; w->priced && other < c; other++)
            link[w->count + other] =
                link[other] + pair_distance(w->s, w->node[c], w->node[other]) * DISTANCE_UNIT;
        w->s->steps -= 4 + dims + (w->priced ? c : 0);
        descend(w, c, more - 1, next);
    }
}

/* Returns whether the walk came to its end within `steps`. */
static bool run(struct walk *w, bool priced, int64_t limit, int64_t steps)
{
    w->priced = priced && (w->s->distances || w->s->penalty);
    w->limit = limit;
    w->floor = w->s->steps > steps ? w->s->steps - steps : 0;
    start(w);
    descend(w, w->count, w->cover->width, 0);
    return w->s->steps >= w->floor || w->limit == 0;
}

static int by_score(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : a->index - b->index;
}

/* Sorts candidates by the weighted share of the needs that they meet; returns the best sum. */
static double rank(const struct walk *w, const double *weight, struct ranked *ret)
{
    double sum = 0;

    for (int c = 0; c < w->count; c++) {
        ret[c] = (struct ranked){0, c};
        for (int d = 0; d < w->dims; d++)
            ret[c].score += weight[d] * (double)w->value[c * w->dims + d] / (double)w->need[d];
    }
    qsort(ret, (size_t)w->count, sizeof *ret, by_score);
    for (int c = 0; c < w->cover->width; c++)
        sum += ret[c].score;
    w->s->steps -= w->count * (w->dims + 30);
    return sum;
}

/*
 * Each need alone may be easy while no set meets them all. Whatever meets them all also meets
 * any weighted mean of them, so add the hardest mean that reweighting finds as one more need.
 * ret_order lists the nodes by their worth under it.
 */
static void add_blend(const struct walk *w, struct cover *cover, int *ret_order)
{
    struct ranked *ranked = TAKE(&w->s->arena, struct ranked, w->count);
    int64_t *blend = TAKE(&w->s->arena, int64_t, w->s->nodes);
    double weight[MAX_DIMS], hardest[MAX_DIMS], least = 1e300;
    const double scale = 1 << 30;

    for (int d = 0; d < w->dims; d++)
        hardest[d] = weight[d] = 1.0 / w->dims;
    for (int round = 0; round < BLEND_ROUNDS && w->dims > 1 && least >= 1; round++) {
        double sum = rank(w, weight, ranked), total = 0;
        if (sum < least) {
            least = sum;
            memcpy(hardest, weight, sizeof *weight * (size_t)w->dims);
        }
        for (int d = 0; d < w->dims; d++) {
            double met = 0;
            for (int c = 0; c < w->cover->width; c++)
                met += (double)w->value[ranked[c].index * w->dims + d] / (double)w->need[d];
            double surplus = 4 * (met - sum) / sum;
            weight[d] *= surplus > 0 ? 1 / (1 + surplus) : 1 - surplus;
            total += weight[d];
        }
        for (int d = 0; d < w->dims; d++)
            weight[d] /= total;
    }
    rank(w, hardest, ranked);
    for (int c = 0; c < w->count; c++) {
        ret_order[c] = w->node[ranked[c].index];
        blend[ret_order[c]] = (int64_t)(ranked[c].score * scale) + 2; /* rounding only loosens */
    }
    cover->have[cover->dims] = blend;
    cover->need[cover->dims++] = (int64_t)scale;
}

/* Finds some set, or proves that there is none, with the most valuable nodes tried first. */
static bool search_blended(const struct walk *quick, struct cover *ret_blended, int *ret)
{
    struct search *s = quick->s;
    struct walk w;
    int *order = TAKE(&s->arena, int, quick->count);

    *ret_blended = *quick->cover;
    add_blend(quick, ret_blended, order);
    ret_blended->node = order;
    ret_blended->count = quick->count;
    if (prepare(&w, s, ret_blended, ret) && !run(&w, false, NO_COST, s->steps))
        s->cut = true;
    ret_blended->node = quick->node;
    return w.found;
}

static int64_t cost_beside(const struct search *s, int node, const int *set, int width)
{
    int64_t distance = 0;

    for (int i = 0; i < width; i++)
        distance += set[i] == node ? 0 : pair_distance(s, node, set[i]);
    return node_cost(s, node) + distance * DISTANCE_UNIT;
}

/* Swaps one node of w->best at a time while that lowers its cost, and returns the cost. */
static int64_t improve(struct walk *w)
{
    struct search *s = w->s;
    const struct cover *cover = w->cover;
    int width = cover->width, *set = w->chosen;
    int64_t cost = 0, *beside = TAKE(&s->arena, int64_t, s->nodes), slack[MAX_DIMS];
    bool *inside = TAKE(&s->arena, bool, s->nodes);

    memcpy(set, w->best, sizeof *set * (size_t)width);
    memset(inside, 0, (size_t)s->nodes);
    for (int d = 0; d < cover->dims; d++) {
        slack[d] = -cover->need[d];
        for (int i = 0; i < width; i++)
            slack[d] += cover->have[d][set[i]];
    }
    for (int i = 0; i < width; i++)
        inside[set[i]] = true;
    for (int node = 0; node < s->nodes; node++)
        beside[node] = cost_beside(s, node, set, width);
    for (int i = 0, idle = 0; idle < width && s->steps > 0; i = (i + 1) % width, idle++) {
        for (int c = 0; c < w->count && s->steps-- > 0; c++) {
            int in = w->node[c], out = set[i], d = 0;
            if (inside[in] || beside[in] - pair_distance(s, in, out) * DISTANCE_UNIT >= beside[out])
                continue;
            while (d < cover->dims && slack[d] + cover->have[d][in] >= cover->have[d][out])
                d++;
            set[i] = in;
            if (d < cover->dims || !keep_if_accepted(w, set, 0)) {
                set[i] = out;
                continue;
            }
            for (d = 0; d < cover->dims; d++)
                slack[d] += cover->have[d][in] - cover->have[d][out];
            for (int node = 0; node < s->nodes; node++)
                beside[node] += DISTANCE_UNIT * ((node == in ? 0 : pair_distance(s, node, in)) -
                                                 (node == out ? 0 : pair_distance(s, node, out)));
            s->steps -= 2 * s->nodes;
            inside[out] = false;
            inside[in] = true;
            idle = -1;
        }
    }
    for (int i = 0; i < width; i++)
        cost += cost_beside(s, set[i], set, i);
    return cost;
}

bool cover_any(struct search *s, const struct cover *cover, int *ret)
{
    struct arena_mark mark = s->arena.at;
    struct cover blended;
    struct walk w;

    if (prepare(&w, s, cover, ret) && !run(&w, false, NO_COST, QUICK_STEPS))
        w.found = search_blended(&w, &blended, ret);
    arena_release(&s->arena, mark);
    return w.found;
}

bool cover_best(struct search *s, const struct cover *cover, int *ret)
{
    struct arena_mark mark = s->arena.at;
    struct closeness tree;
    struct cover blended;
    struct walk quick, w;

    if (prepare(&quick, s, cover, ret) && !run(&quick, true, NO_COST, QUICK_STEPS)) {
        quick.found |= search_blended(&quick, &blended, ret);
        if (quick.found && prepare(&w, s, &blended, ret)) {
            if (s->distances || s->penalty) {
                closeness_build(s, w.node, w.count, cover->width, &tree);
                w.tree = &tree;
                w.alone = TAKE(&s->arena, int64_t, w.count);
                set_price(&w);
            }
            /* One above the known cost, so that an equal set with a lower mask is found. */
            if (!run(&w, true, improve(&w) + 1, s->steps))
                s->cut = true;
        }
    }
    arena_release(&s->arena, mark);
    return quick.found;
}

int cover_eligible(struct search *s, const struct cover *cover, int *ret)
{
    struct arena_mark mark = s->arena.at;
    struct walk w;
    int count = prepare(&w, s, cover, NULL) ? w.count : 0;

    for (int c = 0; c < count; c++)
        ret[c] = w.node[c];
    arena_release(&s->arena, mark);
    return count;
}
