"""Where `serve` logs: a bounded file in the home, and warnings to whoever started it."""

import logging
from logging.handlers import RotatingFileHandler

from felix_broker.local.background import NOTE
from felix_broker.local.config import LOG_BYTES, OLD_LOGS
from felix_broker.local.home import Home


def start_logging(home: Home) -> logging.Handler:
    """Returns the handler for stderr, which a detached serve drops once nobody reads it."""
    with home.explaining_errors():
        file = RotatingFileHandler(home.serve_log, maxBytes=LOG_BYTES, backupCount=OLD_LOGS, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    stderr = logging.StreamHandler()
    stderr.setLevel(logging.WARNING)
    stderr.setFormatter(_OneLine())
    logging.basicConfig(level=logging.INFO, handlers=[file, stderr], force=True)
    return stderr


class _OneLine(logging.Formatter):
    """Tracebacks go to the file only."""

    def format(self, record: logging.LogRecord) -> str:
        return NOTE + record.getMessage().partition("\n")[0]
