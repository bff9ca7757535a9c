"""Using a library that logs through absl, without configuring the host program's logging."""

import contextlib
import logging
from collections.abc import Generator
from pathlib import PurePath

from absl import logging as absl_logging


@contextlib.contextmanager
def suppress_absl_logging(package: str) -> Generator[None]:
    """Drop the absl records that a package logs in the block, and leave the root logger unconfigured.

    absl calls `logging.basicConfig` whenever the root logger has no handler, after which the host program's
    own call does nothing. The root logger therefore has a placeholder handler until the block ends.

    Args:
        package: the name of the package's top-level directory, such as "orbax".
    """

    def is_from_other_package(record: logging.LogRecord) -> bool:
        return package not in PurePath(record.pathname).parts

    placeholder = logging.NullHandler()
    logger = absl_logging.get_absl_logger()
    logging.root.addHandler(placeholder)
    logger.addFilter(is_from_other_package)
    try:
        yield
    finally:
        logger.removeFilter(is_from_other_package)
        logging.root.removeHandler(placeholder)
