"""DPDK's command line."""
