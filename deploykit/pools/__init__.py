"""The kinds of worker on a host: stopping them for a switch, and seeing them return."""
