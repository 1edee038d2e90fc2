"""Finding the calls of a run, with their dates and their rows in a details table."""
