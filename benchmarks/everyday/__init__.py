"""Everyday commands, bare and through bash-agent. Run it with `python -m benchmarks.everyday`."""
