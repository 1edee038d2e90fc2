"""Corpora, manifests, feature extraction and the caches."""
