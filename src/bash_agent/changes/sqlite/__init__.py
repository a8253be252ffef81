"""SQLite databases: which files are one, and how its rows and schema differ."""
