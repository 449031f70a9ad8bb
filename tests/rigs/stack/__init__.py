"""A one-node cluster that runs gpupack's image and chart on NVIDIA's device plugin and container toolkit.

Only the cards and NVML are simulated. It needs root and a checkout, and `stack.Stack` is the way in.
"""
