"""From a job's bytes to its shape, which is the payload without its values."""
