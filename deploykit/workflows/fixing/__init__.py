"""Searching for a change to the checkout that the audit passes."""
