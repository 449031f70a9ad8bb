"""A stand-in for NVIDIA's library, and the other files that a real agent process reads on a node."""
