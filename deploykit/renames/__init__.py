"""Renaming what waiting jobs refer to. No I/O."""
