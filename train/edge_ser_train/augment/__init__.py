"""Audio augmentation: random transforms for training and fixed conditions for testing."""
