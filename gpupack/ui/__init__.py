"""`gpupack ui`: a live, read-only web page of what `top` and `explain` know."""
