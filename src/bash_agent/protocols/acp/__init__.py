"""The Agent Client Protocol: the whole agent, in an editor."""
