"""A shell agent that shows what a command will do before you say yes, and can take it back."""
