"""The Model Context Protocol: the shell and its gate, as tools for another agent."""
