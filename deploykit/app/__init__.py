"""Asking a booted app about itself."""
