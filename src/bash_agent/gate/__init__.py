"""The one gate that every call passes. Start at `gate.Gate`."""
