"""What is known of one release's classes."""
