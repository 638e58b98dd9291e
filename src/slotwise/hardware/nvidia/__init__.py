"""NVIDIA GPUs: what NVML says of them, their MIG instances and their vGPUs."""
