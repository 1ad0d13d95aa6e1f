"""Where a build's commands run, and the Pythons that they run under."""
