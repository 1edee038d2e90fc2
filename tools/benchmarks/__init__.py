"""Benchmarks that measure the published figures and reproduce the two papers."""
