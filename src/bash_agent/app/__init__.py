"""The only wiring: from the settings to a `Session`, and to a `Conversation` on top of it."""
