"""Runs gpupack on a real card, and compares its readings with nvidia-smi."""
