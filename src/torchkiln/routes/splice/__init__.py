"""Only the C++ that the patches change is compiled, and joined to the official binaries."""
