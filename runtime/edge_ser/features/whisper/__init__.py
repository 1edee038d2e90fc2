"""Features from Whisper's encoder (Radford et al., 2022), run in numpy on unpadded segments."""
