"""The command line: it wires the services together, and holds the tools for people."""
