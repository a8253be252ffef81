"""What a command will change, and taking it back."""
