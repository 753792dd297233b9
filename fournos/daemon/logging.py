"""Structured logs, one line each, with every value redacted. Libraries' records take the same way."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from hearth.redaction import redact


def configure(level: str, form: str) -> None:
    renderer: Processor = (
        structlog.processors.JSONRenderer()
        if form == "json"
        else structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"])
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                _redact,
                renderer,
            ]
        )
    )
    # At lower levels the HTTP libraries log requests and bodies.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in ("fournos", "hearth"):
        logging.getLogger(package).setLevel(level.upper())
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
        cache_logger_on_first_use=True,
    )


def _redact(_logger: object, _method: str, event: EventDict) -> EventDict:
    redacted: EventDict = redact(dict(event))
    return redacted
