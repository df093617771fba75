"""The audit as a command of its own, which switches nothing."""
