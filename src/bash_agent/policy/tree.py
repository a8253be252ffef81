"""The syntax tree that shfmt prints as JSON."""

from typing import Any

Node = dict[str, Any]
