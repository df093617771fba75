"""Gathering what the doctor judges."""
