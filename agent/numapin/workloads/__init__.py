"""The kinds of workload. Nothing outside this folder asks which kind a claim is of."""
