"""What a command changes that is no file of this machine. `interface.py` says what each kind provides."""
