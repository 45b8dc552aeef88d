"""The service's own log, for people or as one JSON object a line."""

import json as json_text
import logging
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_CHATTY = ("alembic", "boto3", "botocore", "httpcore", "httpx", "urllib3")


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """What the caller gave as `extra`."""
    return {name: value for name, value in vars(record).items() if name not in _STANDARD}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            **_fields(record),
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json_text.dumps(entry, default=str)


class _Plain(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value!r}" for name, value in _fields(record).items())
        # A message may quote a stranger, who must not forge a line or drive the terminal.
        message = "".join(char if char.isprintable() else repr(char)[1:-1] for char in record.message)
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:<7} {message}{fields}"


def configure(json: bool) -> None:
    """Sends every logger's records to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if json else _Plain())
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)
