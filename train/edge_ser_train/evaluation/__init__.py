"""Cross-validation splits, metrics and reports."""
