import re


def parse_size(size: str | float) -> int:
    """Return the bytes in "2GB", "512 MiB" or a plain number."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size), re.IGNORECASE)
    if not match or not 0 < float(match[1]) < 1e30:
        raise ValueError(f"{size!r} is not a size such as 2GB or 512MiB")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
