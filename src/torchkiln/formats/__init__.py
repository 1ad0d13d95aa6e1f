"""File formats. Nothing here knows about PyTorch."""
