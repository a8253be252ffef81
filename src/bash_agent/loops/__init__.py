"""Three ways to alternate model and tools."""
