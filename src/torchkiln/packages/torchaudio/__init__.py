"""What is particular to torchaudio."""
