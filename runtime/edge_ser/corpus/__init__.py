"""Labelled clips, listed in a manifest or sorted into directories, for enrolment and training."""
