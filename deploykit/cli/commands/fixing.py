"""Repairing what blocks a deploy."""

__all__: list[str] = []
