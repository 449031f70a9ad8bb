"""Questions about the whole fleet, and the changes that follow: capacity, compact, rightsize and cordon."""
