"""The admission webhook: from a pod or workload to a patch (pure), and the HTTP around it."""
