"""Setting a project up."""

__all__: list[str] = []
