"""Finding, stopping and verifying worker processes."""
