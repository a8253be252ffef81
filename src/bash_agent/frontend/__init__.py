"""What the REPL and the subcommands share: settings that need a question, the screen, attachments."""
