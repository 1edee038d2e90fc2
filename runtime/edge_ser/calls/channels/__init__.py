"""Scoring of one call: reading, channel analysis, echo suppression and segmentation."""
