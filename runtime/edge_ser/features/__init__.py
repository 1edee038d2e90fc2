"""Feature sets, each of which maps a speech segment to a vector with named columns.

A released feature name never changes meaning; a new definition gets a new name.
"""
