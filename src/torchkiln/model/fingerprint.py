import hashlib
import json


def fingerprint(*inputs: object) -> str:
    """A short, stable hash. Stored work is found by these, so the encoding must not change."""
    text = json.dumps(inputs, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
