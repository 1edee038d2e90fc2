"""The bundled models, each beside its card."""
