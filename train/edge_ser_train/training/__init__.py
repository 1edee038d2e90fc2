"""Feature selection, tuning, calibration, fitting and adaptation of one model."""
