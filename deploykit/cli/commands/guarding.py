"""The window without a release of ours."""

__all__: list[str] = []
