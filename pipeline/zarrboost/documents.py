"""The type of what is read from JSON or written as JSON: saved headers, settings and summaries."""

from typing import Any

Document = dict[str, Any]
