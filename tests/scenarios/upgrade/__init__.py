"""What release 0.3.0 left on a host and in its stores, kept so that no test needs its code."""
