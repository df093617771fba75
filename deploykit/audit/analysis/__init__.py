"""What a release's code reads from a payload, and takes for granted about it."""
