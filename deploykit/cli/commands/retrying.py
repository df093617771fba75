"""Putting failed and parked jobs back."""

__all__: list[str] = []
