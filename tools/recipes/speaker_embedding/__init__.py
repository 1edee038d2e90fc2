"""The recipe for the speaker embedding network, `voices.npz`."""
