"""What differs between two states of a tree, and what that means. It only reads. Start at `describe`."""
