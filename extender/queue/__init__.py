"""The pods that wait: their order, their retries, and the room that is kept for them."""
