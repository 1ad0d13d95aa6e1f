"""What validate's page shows."""

from torchkiln.catalog.rows import load


def common_gpus() -> list[str]:
    return list(load("report")["gpus"])
