"""A stateful bash, here or on another machine."""
