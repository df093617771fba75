"""All that waits for, moves or rewrites a job."""
