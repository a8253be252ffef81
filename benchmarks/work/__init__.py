"""Development and operations work with real tools. Run it with `python -m benchmarks.work`."""
