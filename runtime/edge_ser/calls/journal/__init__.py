"""journal.sqlite: stored scores, the SQL history of all runs, and schema migrations."""
