"""Reading the jobs that wait."""
