"""gpupack on a real card, held against nvidia-smi."""
