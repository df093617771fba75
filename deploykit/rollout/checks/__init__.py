"""What is checked before a queue is touched."""
