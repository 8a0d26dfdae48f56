"""Gives each bar that the daemon takes its spread, in price, before it is stored."""

from collections import deque
from statistics import median
from typing import Any

import numpy as np

from bot.feeds.messages import BarMessage
from strategies.market.bars import BAR, Bars
from strategies.market.implied import MEMORY, ImpliedSpread
from strategies.market.narrowest import with_usual_spreads
from strategies.market.points import fifth_digit, guess_point, to_price
from strategies.market.screening import widest_spread
from strategies.market.settings import MarketSettings

_RECENT = 50  # bars whose prices show the point


class FeedSpreads:
    """Takes a bar's own spread, or else the venue's quote from its opening, or else what earlier bars imply."""

    def __init__(self, terms: MarketSettings, earlier: Bars, seen_point: float | None, narrowest: bool) -> None:
        """Go on from the last `MEMORY` bars. `narrowest` says that the feed's spreads are MetaTrader's."""
        self._terms, self._narrowest = terms, narrowest
        self._implied = ImpliedSpread(terms, earlier)
        self._recent: deque[tuple[Any, ...]] = deque(earlier[-_RECENT:].tolist(), _RECENT)
        self._points: deque[float] = deque(maxlen=_RECENT)  # the last spreads in points of unstated size
        self._paid: float = next((bar[-1] for bar in reversed(self._recent) if bar[-1]), 0)  # the last that was not 0
        self._guess: float | None = None
        self._seen_point = seen_point
        self._quoted: tuple[int, float] | None = None
        self.wants_quote = False  # whether the last bar left its spread open
        self.memory = 0 if len(earlier) and earlier["spread"].all() else MEMORY  # bars that a restart needs

    @property
    def quoted_after(self) -> int | None:
        return self._quoted[0] if self._quoted else None

    def note_quote(self, after: int, spread: float) -> None:
        """Take the spread that the venue quoted as the bar of `after` closed, which is where the next one fills."""
        self._quoted = after, spread

    def priced(self, message: BarMessage) -> tuple[Any, ...]:
        bar, last = message.bar, self._recent[-1][0] if self._recent else None
        self._recent.append(bar)
        implied, spread = self._implied.add(bar), self._stated(bar[-1], message.point)
        if spread > self._paid > 0 and not message.confirmed:
            spread = min(spread, float(widest_spread(bar[1], self._paid)))
        self.wants_quote = message.fresh and (self._narrowest or not spread)
        if not spread:
            self.memory = MEMORY
        if self.wants_quote and self._quoted and self._quoted[0] == last and self._quoted[1] > 0:
            spread = max(spread, self._quoted[1])
        elif self._narrowest and spread:
            spread = float(with_usual_spreads(np.array([(*bar[:-1], spread)], BAR), self._terms)["spread"][0])
        self._paid = spread or implied or self._paid
        return *bar[:-1], spread or implied

    def _stated(self, spread: float, point: float | None) -> float:
        if point == 1 or not spread:
            return spread
        if point is None and spread < 1:  # no market is quoted within a point, so this is some other unit
            return 0.0
        return float(to_price(spread, point or self._terms.contract.point or self._guess_point(spread)))

    def _guess_point(self, spread: float) -> float:
        """Guess from the prices so far. The first few may happen to be round, which errs on the dear side."""
        self._points.append(spread)
        close = self._recent[-1][4]
        steps = close / (self._guess or 1)
        if self._guess is None or len(self._points) < _RECENT or abs(steps - round(steps)) > 0.1:
            guess = guess_point(np.array(self._recent, BAR), self._terms.contract, median(self._points))
            self._guess = min(filter(None, (guess, self._guess, self._seen_point)), default=fifth_digit(close))
        return self._guess
