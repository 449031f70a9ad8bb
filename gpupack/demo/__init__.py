"""`gpupack demo`: one workload on one simulated cluster, without gpupack and with it."""
