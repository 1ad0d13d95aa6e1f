"""One module for each kind of file that generate.py writes."""
