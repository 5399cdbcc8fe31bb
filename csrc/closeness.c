#include "closeness.h"

#include <limits.h>

static int by_distance(const void *left, const void *right)
{
    const struct join *a = left, *b = right;
    return a->distance != b->distance ? a->distance - b->distance : a->absorbed - b->absorbed;
}

static int cluster_of(int *parent, int member)
{
    while (parent[member] != member)
        member = parent[member] = parent[parent[member]];
    return member;
}

/* Single-linkage clustering: the edges of a minimum spanning tree, shortest first. */
void closeness_build(struct search *s, const int *node, int count, int width,
                     struct closeness *ret)
{
    struct join *join = TAKE(&s->arena, struct join, count);
    int *parent = TAKE(&s->arena, int, count);

    for (int i = 0; i < count - 1; i++)
        join[i] = (struct join){.absorbed = i + 1, .distance = INT_MAX};
    for (int done = 0, newest = 0; done < count - 1; done++) {
        int nearest = done;
        for (int i = done; i < count - 1; i++) {
            int distance = pair_distance(s, node[newest], node[join[i].absorbed]);
            if (distance < join[i].distance)
                join[i] = (struct join){newest, join[i].absorbed, distance};
            if (join[i].distance < join[nearest].distance)
                nearest = i;
        }
        struct join edge = join[nearest];
        join[nearest] = join[done];
        join[done] = edge;
        newest = edge.absorbed;
    }
    s->steps -= count * count / 2;
    qsort(join, (size_t)count - 1, sizeof *join, by_distance);
    for (int i = 0; i < count; i++)
        parent[i] = i;
    for (int i = 0; i < count - 1; i++) {
        join[i].kept = cluster_of(parent, join[i].kept);
        join[i].absorbed = cluster_of(parent, join[i].absorbed);
        parent[join[i].absorbed] = join[i].kept;
    }
    *ret = (struct closeness){
        .count = count,
        .join = join,
        .size = parent,
        .row = TAKE(&s->arena, int64_t *, count),
        .rows = TAKE(&s->arena, int64_t, (count + 1) * (width + 1)),
        .stride = width + 1,
    };
}

/*
 * row[c][j] is the least cost of j members of cluster c. Every pair split by a join is charged
 * that join's distance, which is exact when distances follow a hierarchy (die, socket, board).
 */
int64_t closeness_bound(struct search *s, struct closeness *tree, const int64_t *alone, int more)
{
    int root = 0, *size = tree->size;
    int64_t **row = tree->row, *spare = tree->rows + tree->count * tree->stride;
    int64_t steps = 2 * tree->count;

    for (int c = 0; c < tree->count; c++) {
        row[c] = tree->rows + c * tree->stride;
        row[c][0] = 0;
        row[c][1] = alone[c];
        size[c] = alone[c] != NO_COST;
    }
    for (const struct join *join = tree->join; join < tree->join + tree->count - 1; join++) {
        int a = root = join->kept, b = join->absorbed;
        if (!size[b])
            continue;
        if (!size[a]) {
            row[a] = row[b];
            size[a] = size[b];
            continue;
        }
        int total = size[a] + size[b] < more ? size[a] + size[b] : more;
        int64_t *joined = spare;
        for (int j = 0; j <= total; j++)
            joined[j] = j <= size[a] ? row[a][j] : NO_COST;
        for (int j = 1; j <= size[b]; j++) {
            int64_t across = j * join->distance * DISTANCE_UNIT;
            int most = size[a] < total - j ? size[a] : total - j;
            for (int i = 0; i <= most; i++) {
                int64_t cost = row[a][i] + row[b][j] + i * across;
                joined[i + j] = cost < joined[i + j] ? cost : joined[i + j];
            }
            steps += most + 2;
        }
        steps += total;
        spare = row[a];
        row[a] = joined;
        size[a] = total;
    }
    s->steps -= steps;
    return size[root] >= more ? row[root][more] : NO_COST;
}
