"""The command line and the sandbox. This layer wires the others together."""
