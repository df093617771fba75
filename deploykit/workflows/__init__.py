"""The sequences that users run. They print nothing: they emit events."""
