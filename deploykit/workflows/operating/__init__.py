"""The operator's view and switches."""
