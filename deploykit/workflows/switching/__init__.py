"""The run that takes a release live: its session, its window and what follows."""
