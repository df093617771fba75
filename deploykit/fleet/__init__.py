"""The hosts of a run, and what is known of each: its lock, records, pauses and holds."""
