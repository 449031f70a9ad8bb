"""The scheduler's verbs over HTTP, and the loops that watch and write to the API server."""
