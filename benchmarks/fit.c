/*
 * fit_bench SOLVER NODES CASES [wide] [mesh]: one line for each seeded case, with its
 * nanoseconds, whether it was admitted, whether that is proven, and the low word of its mask.
 *
 * SOLVER is a, b or kubelet, which all answer the same question, or nested. docs/performance.md
 * describes the machines and the requests.
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "baselines.h"

enum { RESOURCES = 4 };
enum fullness { EMPTY, HALF_FULL, FRAGMENTED };

static const int64_t PER_NODE[RESOURCES] = {32, 131072, 2, 8}; /* CPUs, MiB, GPUs, VFs */
static int64_t capacity[RESOURCES][NP_MAX_NODES], available[RESOURCES][NP_MAX_NODES];
static uint8_t distances[NP_MAX_NODES * NP_MAX_NODES];
static uint32_t penalty[NP_MAX_NODES], uses[NP_MAX_NODES];
static struct np_amount amounts[RESOURCES];
static uint64_t seed = 1;

static int64_t below(int64_t bound)
{
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)(seed >> 33) % bound;
}

static void make_distances(int nodes, bool mesh)
{
    for (int a = 0; a < nodes; a++)
        for (int b = 0; b < nodes; b++) {
            int hops = abs(a / 4 % 4 - b / 4 % 4) + abs(a / 16 - b / 16);
            int tiered = a / 2 == b / 2 ? 12 : a / 4 == b / 4 ? 16 : a / 16 == b / 16 ? 32 : 50;
            distances[a * nodes + b] = (uint8_t)(a == b ? 10 : mesh ? 22 + 3 * hops : tiered);
        }
}

static void make_case(int nodes, enum fullness fullness, bool wide)
{
    int64_t draw = below(100);
    int64_t width = wide ? 2 + below(nodes / 2 - 1) : draw < 60 ? 1 : draw < 85 ? 2 : 3 + below(draw < 95 ? 2 : 6);

    for (int node = 0; node < nodes; node++) {
        int64_t used = fullness == EMPTY ? 0 : below(101);
        for (int r = 0; r < RESOURCES; r++) {
            int64_t percent = fullness == FRAGMENTED ? below(101) : used;
            capacity[r][node] = PER_NODE[r];
            available[r][node] = PER_NODE[r] - (PER_NODE[r] * percent + 50) / 100;
        }
        penalty[node] = (uint32_t)(available[0][node] * 16 + available[1][node] / 256);
    }
    for (int r = 0; r < RESOURCES; r++) {
        /* Half the time, a resource other than the CPUs needs fewer nodes than they do. */
        int64_t own = r && below(2) ? 1 + below(width) : width;
        int64_t request = (own - 1) * PER_NODE[r] + 1 + below(PER_NODE[r]);
        amounts[r] = (struct np_amount){capacity[r], available[r], request, r};
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void measure(char solver, int nodes, enum np_policy policy)
{
    struct np_machine machine = {nodes, distances};
    struct np_rules rules = {solver == 'n' ? NP_NESTED : NP_KUBELET, policy, false, NP_DEFAULT_STEPS};
    struct np_request request = {RESOURCES, amounts, penalty};
    struct np_verdict verdict = {.optimal = true};
    bool baseline = solver == 'a' || solver == 'b';
    uint32_t mask = 0;
    double taken = 0;
    long calls = 1;

    for (; taken < 1e5; calls *= 4) { /* until the clock's own cost is lost in it */
        double began = now();
        for (long call = 0; call < calls; call++)
            if (baseline)
                mask = (solver == 'a' ? baseline_cross_product : baseline_pruned)(nodes, &request);
            else if (np_fit(&machine, &rules, &request, &verdict, uses) != NP_OK)
                abort();
        taken = now() - began;
    }
    for (int node = 0; node < nodes && node < 32 && !baseline; node++)
        mask |= (uint32_t)(uses[node] != 0) << node;
    printf("%.1f %d %d %u\n", taken * 4 / (double)calls, baseline ? mask != 0 : verdict.admit, verdict.optimal, mask);
}

int main(int argc, char **argv)
{
    int nodes = atoi(argv[2]);
    bool wide = false, mesh = false;

    for (int at = 4; at < argc; at++) {
        wide |= !strcmp(argv[at], "wide");
        mesh |= !strcmp(argv[at], "mesh");
    }
    make_distances(nodes, mesh);
    for (int index = 0; index < atoi(argv[3]); index++) {
        make_case(nodes, (enum fullness)(index % 3), wide);
        measure(argv[1][0], nodes, argv[1][0] == 'n' && index % 2 ? NP_BEST_EFFORT : NP_RESTRICTED);
    }
}
