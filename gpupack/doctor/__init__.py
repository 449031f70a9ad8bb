"""`gpupack doctor`: evidence is read first, and every check is a pure function of it."""
