"""How a host keeps its code: building a release, switching to it, and removing old ones."""
