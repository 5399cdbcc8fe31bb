/*
 * fuzz SEED ROUNDS: random and lopsided problems for the sanitizers. Whatever comes back must be
 * a real placement, and a search that is cut short must not claim to be proven and then differ.
 */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "numapin.h"

static uint64_t seed;

static uint64_t any(void)
{
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed ^ seed >> 31) * 0x9e3779b97f4a7c15u;
}

static int64_t below(int64_t bound)
{
    return (int64_t)(any() >> 8) % bound;
}

/* Exactly sized, so that a step past the end is caught. */
#define NEW(type, count) ((type *)calloc((size_t)(count), sizeof(type)))

static struct np_machine random_machine(int nodes)
{
    uint8_t *distances = below(4) ? NEW(uint8_t, nodes * nodes) : NULL;
    int group = (int)below(8);

    for (int at = 0; distances && at < nodes * nodes; at++)
        distances[at] = (uint8_t)(group ? 10 + 20 * (at / nodes / group != at % nodes / group) : below(256));
    return (struct np_machine){nodes, distances};
}

static struct np_rules random_rules(void)
{
    return (struct np_rules){(enum np_rule)below(2), (enum np_policy)below(4), below(2), 300000};
}

static void check_placement(int nodes, const struct np_rules *rules, const struct np_request *request,
                            struct np_verdict verdict, const uint32_t *uses)
{
    bool totals_suffice = true;
    int used = 0;

    for (int a = 0; a < request->amounts; a++) {
        int64_t granted = 0, total = 0;
        for (int node = 0; node < nodes; node++) {
            total += request->amount[a].free[node];
            granted += uses[node] >> request->amount[a].resource & 1 ? request->amount[a].free[node] : 0;
        }
        assert(!verdict.admit || granted >= request->amount[a].request);
        totals_suffice &= total >= request->amount[a].request;
    }
    for (int a = 0; a < nodes; a++) {
        used += uses[a] != 0;
        for (int b = 0; b < a && uses[a]; b++) /* sets nest when each node's resources do */
            assert(!(uses[a] & ~uses[b]) || !(uses[b] & ~uses[a]));
    }
    assert(verdict.admit || !used);
    assert(rules->policy != NP_SINGLE_NUMA_NODE || used <= 1);
    assert(verdict.admit == (rules->policy <= NP_BEST_EFFORT ? totals_suffice : verdict.preferred));
}

static void fuzz_fit(void)
{
    int nodes = 1 + (int)below(below(50) ? below(4) ? 12 : 70 : NP_MAX_NODES);
    int count = (int)below(below(20) ? 6 : NP_MAX_AMOUNTS + 1), resources = 1 + (int)below(NP_MAX_AMOUNTS);
    struct np_machine machine = random_machine(nodes);
    struct np_rules rules = random_rules();
    struct np_amount *amounts = NEW(struct np_amount, count);
    uint32_t *penalty = NEW(uint32_t, nodes), *uses = NEW(uint32_t, nodes), *again = NEW(uint32_t, nodes);

    for (int node = 0; node < nodes; node++)
        penalty[node] = (uint32_t)(below(2) ? NP_MAX_PENALTY : below(3));
    for (int a = 0; a < count; a++) {
        int64_t most = below(8) ? 1 + below(20) : NP_MAX_QUANTITY, total = 0;
        int64_t *capacity = NEW(int64_t, nodes), *available = NEW(int64_t, nodes);
        for (int node = 0; node < nodes; node++) {
            capacity[node] = below(3) ? most : below(most + 1);
            total += available[node] = below(2) ? capacity[node] : below(capacity[node] + 1);
        }
        int64_t request = 1 + below(total / (1 + below(4)) + 1);
        request = request > NP_MAX_QUANTITY ? NP_MAX_QUANTITY : request;
        amounts[a] = (struct np_amount){capacity, available, request, (int)below(resources)};
    }
    struct np_request request = {count, amounts, below(2) ? penalty : NULL};
    struct np_verdict full, cut;
    assert(np_fit(&machine, &rules, &request, &full, uses) == NP_OK);
    check_placement(nodes, &rules, &request, full, uses);
    rules.max_steps = below(20000) >> below(14);
    assert(np_fit(&machine, &rules, &request, &cut, again) == NP_OK);
    check_placement(nodes, &rules, &request, cut, again);
    if (full.optimal && cut.optimal)
        assert(full.preferred == cut.preferred && !memcmp(uses, again, sizeof *uses * (size_t)nodes));

    machine.nodes = below(2) ? 0 : NP_MAX_NODES + 1;
    assert(np_fit(&machine, &rules, &request, &cut, again) == NP_INVALID);
    for (int a = 0; a < count; a++) {
        free((void *)amounts[a].capacity);
        free((void *)amounts[a].free);
    }
    free((void *)machine.distances), free(amounts), free(penalty), free(uses), free(again);
}

static void fuzz_merge(void)
{
    int words = 1 + (int)(below(4) ? 0 : below(16)), resources = (int)below(7), total = 0, nodes = 0;
    uint64_t *present = NEW(uint64_t, words), *best = NEW(uint64_t, words), span = below(2) ? 0xff : UINT64_MAX;
    int *count = NEW(int, resources);

    for (int i = 0; i < words; i++)
        nodes += __builtin_popcountll(present[i] = (any() & span) | 1);
    for (int r = 0; r < resources; r++)
        total += count[r] = 1 + (int)below(below(10) ? 8 : 200);
    uint64_t *mask = NEW(uint64_t, total * words);
    bool *any_node = NEW(bool, total), *preferred = NEW(bool, total);
    for (int hint = 0; hint < total; hint++) {
        any_node[hint] = !below(12);
        preferred[hint] = below(3);
        for (int i = 0; i < words; i++)
            mask[hint * words + i] = below(3) ? any() & span : ((uint64_t)1 << below(8)) - 1;
    }
    struct np_machine machine = random_machine(nodes);
    struct np_rules rules = random_rules();
    struct np_hints hints = {words, present, resources, count, mask, any_node, preferred};
    struct np_verdict verdict;
    rules.max_steps >>= below(20);
    assert(np_merge(&machine, &rules, &hints, &verdict, best) == NP_OK);
    assert(verdict.admit == (rules.policy <= NP_BEST_EFFORT || verdict.preferred));
    for (int i = 0; i < words; i++)
        assert(!(best[i] & ~present[i]));
    free((void *)machine.distances), free(present), free(best), free(count), free(mask), free(any_node), free(preferred);
}

int main(int argc, char **argv)
{
    assert(argc == 3);
    seed = strtoull(argv[1], NULL, 10);
    for (int round = atoi(argv[2]); round; round--) {
        fuzz_fit();
        fuzz_merge();
    }
    printf("fuzz: %s rounds from seed %s are clean\n", argv[2], argv[1]);
}
