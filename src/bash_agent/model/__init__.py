"""Endpoints, their replies and the context window."""
