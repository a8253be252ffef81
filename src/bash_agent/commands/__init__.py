"""The command line: its arguments, and a module for each subcommand."""
