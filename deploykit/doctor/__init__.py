"""Checks of a running system: facts in, findings out. No I/O."""
