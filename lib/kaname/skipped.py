"""Reports input that a reader does not read."""

import logging
from collections.abc import Iterable
from functools import lru_cache

from kaname.errors import redact

logger = logging.getLogger(__name__)


def format_skipped(container: str, names: Iterable[str]) -> str:
    return redact(f"Skipped in {container}: {', '.join(map(repr, names))}.")


@lru_cache  # a command may open the same input more than once
def log_skipped(container: str, *names: str) -> None:
    """Log a warning, which goes to stderr unless the application configures logging."""
    if names:
        logger.warning(format_skipped(container, names))
