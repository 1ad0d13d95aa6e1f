"""Flags, tasks, sessions and the console. The only code that prints or exits."""
