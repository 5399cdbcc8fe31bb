"""A simulated host behind the seam. tests/lab/guest/contract.py holds it to real kernels."""
