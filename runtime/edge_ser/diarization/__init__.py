"""Two-speaker diarization of mono speech: embedding, clustering and speaker assignment."""
