"""Git remotes: what a push would do there, what it did, and pushing the old refs back."""
