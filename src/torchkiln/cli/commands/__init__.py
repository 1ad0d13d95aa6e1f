"""One module for each task that is no stage of a build: `run(flags, result)` does it."""
