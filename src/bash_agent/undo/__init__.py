"""Taking back what a command did to files, with or without a sandbox. Start at `store`."""
