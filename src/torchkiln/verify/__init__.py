"""Checks on a finished wheel."""
