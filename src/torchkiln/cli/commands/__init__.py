"""What each task does with its flags, and has to show. `specs.py` names the functions."""
