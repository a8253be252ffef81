"""Verdicts on commands, grants and secrets."""
