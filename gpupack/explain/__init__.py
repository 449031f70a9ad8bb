"""`gpupack explain`: why a pod waits, or why it went where it did."""
