"""The saved record of a conversation."""
