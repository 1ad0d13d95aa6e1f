"""`python -m torchkiln`."""

from torchkiln.cli.program import main

if __name__ == "__main__":
    main()
