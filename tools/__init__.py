"""Development tools, run from the repository root. They are not part of the wheel."""
