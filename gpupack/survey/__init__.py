"""What `doctor`, `top` and `explain` share: one reading of a cluster, and plain ways to print it."""
