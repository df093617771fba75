"""Looking for faults in the running system."""

__all__: list[str] = []
