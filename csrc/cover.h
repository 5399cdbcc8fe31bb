/* The search behind fit: choose exactly `width` nodes whose amounts add up to every need. */
#ifndef NP_COVER_H
#define NP_COVER_H

#include "arena.h"
#include "numapin.h"

/* A request's amounts, one counter for each inner node set, and their weighted blend. */
enum { MAX_DIMS = 2 * NP_MAX_AMOUNTS + 1 };

/* A set's cost is its distance in this unit plus its penalties, whose sum stays below it. */
#define DISTANCE_UNIT ((int64_t)1 << 34)
#define NO_COST (INT64_MAX / 2)

struct search {
    int nodes;
    const uint8_t *distances;
    const uint32_t *penalty;
    int64_t steps; /* left */
    bool cut;      /* some part of the search ran out of steps */
    struct arena arena;
};

struct cover {
    int count;
    const int *node; /* the candidates, ascending */
    int width;
    int dims;
    const int64_t *have[MAX_DIMS]; /* by node */
    int64_t need[MAX_DIMS];
    bool (*accept)(void *context, const int *nodes); /* a further condition, or NULL */
    void *context;
};

static inline int64_t node_cost(const struct search *s, int node)
{
    return (s->distances ? s->distances[node * s->nodes + node] * DISTANCE_UNIT : 0) +
           (s->penalty ? s->penalty[node] : 0);
}

/* There and back. */
static inline int pair_distance(const struct search *s, int a, int b)
{
    return s->distances ? s->distances[a * s->nodes + b] + s->distances[b * s->nodes + a] : 0;
}

/* Results are ascending. cover_any takes the first set it finds, cover_best the cheapest. */
bool cover_any(struct search *s, const struct cover *cover, int *ret);
bool cover_best(struct search *s, const struct cover *cover, int *ret);

/* Lists the candidates that simple bounds cannot rule out, and returns their number. */
int cover_eligible(struct search *s, const struct cover *cover, int *ret);

#endif
