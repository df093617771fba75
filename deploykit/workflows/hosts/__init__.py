"""The hosts of a run, and what is known of each."""
