"""Recipes that rebuild the bundled weights from the corpora under $SER_DATA."""
