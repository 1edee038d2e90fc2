"""The outputs of a run: console text, CSV tables, label tracks, clips and the report."""
