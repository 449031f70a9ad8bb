"""The agent's part on a node whose cards NVIDIA's DRA driver serves."""
