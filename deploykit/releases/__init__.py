"""The layout of a site on a host, and the shell scripts that maintain it."""
