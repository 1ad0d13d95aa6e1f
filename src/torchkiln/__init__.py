"""From a PyTorch commit and your patches to a tested, self-contained wheel."""
