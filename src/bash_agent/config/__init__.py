"""Options, where their values come from, and which endpoint they choose."""
