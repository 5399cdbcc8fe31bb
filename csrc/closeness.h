/* A lower bound on the cost of completing a node set, from a clustering of the distances. */
#ifndef NP_CLOSENESS_H
#define NP_CLOSENESS_H

#include "cover.h"

struct join {
    int kept, absorbed; /* each cluster goes by one of its members */
    int distance;       /* no pair across the two is nearer */
};

struct closeness {
    int count;
    struct join *join; /* count - 1, nearest first */
    int *size;
    int64_t **row, *rows;
    int stride;
};

void closeness_build(struct search *s, const int *node, int count, int width,
                     struct closeness *ret);

/* The least cost of `more` candidates, given what each costs alone (NO_COST bars one). */
int64_t closeness_bound(struct search *s, struct closeness *tree, const int64_t *alone, int more);

#endif
