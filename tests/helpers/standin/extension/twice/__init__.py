from twice._C import device  # noqa: F401
