"""From a raw wheel to a self-contained one."""
