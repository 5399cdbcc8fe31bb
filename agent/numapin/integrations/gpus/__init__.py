"""CUDA, NCCL and the launchers of GPU workers."""
