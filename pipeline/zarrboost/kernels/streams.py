"""Names for streams of random bits. A draw depends on its stream and position alone, never on who makes it."""

from __future__ import annotations

import functools
import hashlib


@functools.lru_cache(4096)
def stream(*name: int | str) -> int:
    """Give the stream called, say, (seed, "bootstrap", tree), as a non-negative int64."""
    digest = hashlib.blake2b("/".join(map(str, name)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
