"""The admission webhook: pure functions from a pod or workload to a patch, and their HTTP server."""
