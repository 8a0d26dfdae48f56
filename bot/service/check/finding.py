"""What `check` says of one thing that it has tried."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from bot.config.secrets import redacted
from bot.errors import UserError
from bot.venues.venue import VenueError


class Finding(NamedTuple):
    subject: str
    verdict: Literal["ok", "?", "FIX"]
    detail: str


class UnknownError(Exception):
    """Nothing is known to be wrong, but it could not be shown to work."""


class Findings(list[Finding]):
    @contextmanager
    def trying(self, subject: str) -> Iterator[list[str]]:
        """Add a finding: the details that the block appends, or else its error. Without either there is none."""
        details: list[str] = []
        try:
            yield details
        except (UserError, VenueError, UnknownError) as error:
            self.append(Finding(subject, "?" if isinstance(error, UnknownError) else "FIX", redacted(str(error))))
        else:
            self.extend(Finding(subject, "ok", redacted(detail)) for detail in details)
