"""Watching a release's first jobs, and stopping a class that keeps failing."""
