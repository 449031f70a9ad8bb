"""The words that every part of gpupack shares, and its way of talking to Kubernetes."""
