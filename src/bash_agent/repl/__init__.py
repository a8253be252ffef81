"""The interactive prompt: its start, its loop and its slash commands."""
