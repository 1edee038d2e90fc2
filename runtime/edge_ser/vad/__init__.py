"""Voice activity detection: from a stream of samples to speech segments."""
