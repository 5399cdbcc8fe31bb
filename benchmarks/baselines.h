/* The kubelet's two ways to admit a request under the restricted policy, for up to 16 nodes. */
#include "numapin.h"

/* Each returns the best preferred mask, or 0 for a refusal. One amount is one resource. */
uint32_t baseline_cross_product(int nodes, const struct np_request *request);
uint32_t baseline_pruned(int nodes, const struct np_request *request);
