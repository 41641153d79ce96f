"""The CUDA source as it is compiled."""

from __future__ import annotations

import re
from importlib import resources

# Without fused multiply-add, a GPU rounds each operation as a CPU does.
OPTIONS = ("--std=c++17", "--fmad=false")


def source(name: str) -> str:
    """Read a file with its headers pasted in, since CuPy's cache of compiled code would miss a change in them."""
    text = resources.files(__package__).joinpath("code", name).read_text()
    return re.sub(r'^#include "(.+)"$', lambda match: source(match[1]), text, flags=re.MULTILINE)
