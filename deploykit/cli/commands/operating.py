"""The operator's view and switches."""

__all__: list[str] = []
