"""TLS for gpupack's servers: a certificate from files, or from a CA that looks after itself."""
