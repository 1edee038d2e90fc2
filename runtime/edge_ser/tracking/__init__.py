"""One side of a call over time. `tracker` combines a stream with `state` and `priority`."""
