"""The recipe for the speech detector, `detector.npz`."""
