"""PostgreSQL: finding the database that a command talks to, saving it, comparing it and restoring it."""
