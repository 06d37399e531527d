"""Repeats in the program what a function has printed, logged and warned in an isolated engine."""

from __future__ import annotations

import codecs
import itertools
import logging
import warnings
from collections import defaultdict
from typing import Any

from .._functions import pickling
from .._functions.forwarding import handlers_of
from .._functions.messages import Body
from .._loop import output

logger = logging.getLogger("asyncrt")

_marks = itertools.count(-1, -1)  # levels that nothing else asks about
_shown: defaultdict[str, dict[Any, Any]] = defaultdict(dict)  # the warnings of each file


class Printer:
    def __init__(self, name: str) -> None:
        self._name, self._works = name, True
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def print(self, data: Body) -> str:
        text = self._decoder.decode(data)
        self._works = self._works and output.echo(text, self._name)
        return text


class Levels:
    """Those of the program's loggers, which an engine takes over."""

    def __init__(self) -> None:
        self._mark = next(_marks)

    @property
    def have_changed(self) -> bool:
        """Any `setLevel` empties this private cache. Without it, they are just read each time."""
        return self._mark not in getattr(logging.root, "_cache", ())

    def read(self) -> dict[str, int]:
        logging.root.isEnabledFor(self._mark)
        loggers = {"root": logging.root, **logging.root.manager.loggerDict}
        return {name: level for name, x in loggers.items() if (level := getattr(x, "level", 0))}


def log(fields: dict[str, Any], served: list[tuple[str, str]]) -> None:
    """A module that adds a handler as it is imported has done so in the engine too."""
    record, handlers = logging.makeLogRecord(fields), [*handlers_of(fields["name"])]
    try:
        if any(key in served for key, _ in handlers) or (len(served) > 1 and not handlers):
            for key, handler in handlers:
                if key not in served and record.levelno >= handler.level:
                    handler.handle(record)
        elif record.levelno > logging.root.manager.disable:
            logging.getLogger(record.name).handle(record)
    except Exception:
        logger.exception("a function's record could not be logged")


def warn(
    text: str, file: str, line: int, module: str | None, base: type[Warning], category: Body
) -> Exception | None:
    """Returns the warning, if the program's filters make it an error."""
    try:
        warning = pickling.loads(category, may_import=False)(text)
    except Exception:  # a class that only the engine has, or one that takes other arguments
        warning = base(text)
    try:
        warnings.warn_explicit(warning, type(warning), file, line, module or file, _shown[file])
    except Exception as error:
        return error.with_traceback(None)
    return None
