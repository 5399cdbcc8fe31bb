"""How a workload gets its grant, keeps it and gives it back."""
