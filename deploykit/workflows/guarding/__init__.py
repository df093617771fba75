"""The window around another tool's deploy."""
