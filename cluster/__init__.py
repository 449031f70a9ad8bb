"""The types, settings and Kubernetes client that every part of gpupack shares."""
