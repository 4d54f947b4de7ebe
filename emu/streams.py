"""Random streams keyed by seed, purpose and node, so that no draw depends on what else was drawn."""

from hashlib import blake2b

import numpy as np


def key(seed: int, purpose: str, node: str | int = "") -> int:
    """63 bits that name a stream, the same in every process."""
    return int.from_bytes(blake2b(f"{seed}/{purpose}/{node}".encode(), digest_size=8).digest()) >> 1


def generator(seed: int, purpose: str, node: str | int = "") -> np.random.Generator:
    return np.random.default_rng(key(seed, purpose, node))


def uniform(stream_key: int, index: int = 0) -> float:
    """A stream's draw of this index from [0, 1), at a twentieth of the cost of a generator."""
    return (int.from_bytes(blake2b(b"%d/%d" % (stream_key, index), digest_size=7).digest()) >> 3) / 2**53
