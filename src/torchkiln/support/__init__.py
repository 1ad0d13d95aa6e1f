"""Errors, progress events, processes and files."""
