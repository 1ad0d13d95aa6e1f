"""torchvision, torchaudio and other extensions, for a torch that is planned or that exists."""
