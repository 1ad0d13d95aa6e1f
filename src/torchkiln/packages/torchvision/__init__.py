"""What is particular to torchvision."""
