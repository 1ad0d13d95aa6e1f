"""Getting official and NVIDIA wheels, and reading a torch wheel's facts."""
