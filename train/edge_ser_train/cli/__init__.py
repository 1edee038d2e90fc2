"""The training commands. Each parses its arguments, calls the API and prints the result."""
