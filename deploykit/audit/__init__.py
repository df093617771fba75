"""Judging waiting payloads against the code that will run them."""
