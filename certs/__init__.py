"""TLS for gpupack's servers: a certificate from files, or from a built-in CA that rotates itself."""
