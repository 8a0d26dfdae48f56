"""Decides which of a feed's bars reach a strategy: only the next one, and a jump only once later bars bear it out."""

from collections import deque

import structlog

from bot.config.jumps import Rulings, ruling
from bot.feeds.messages import BarMessage, SkippedMessageError
from strategies.market.bars import Bars, clock_slack, iso, min_gap
from strategies.market.hours import is_weekend
from strategies.market.screening import PERIOD, Bar, Jump, find_jump, is_back, is_filler, is_glitch
from strategies.market.settings import MarketSettings
from strategies.settings import duration_text

_UNUSABLE = "malformed", "oversized", "future", "out_of_order"  # to send such a message again would not help
_NO_BAR = -1
_MAY_BE = {"move": "a bad tick", "split": "a split", "unit": "in another unit"}


class Admission:
    """Screens one symbol's feed for a strategy."""

    def __init__(
        self, name: str, terms: MarketSettings, jumps: Rulings, earlier: Bars, last: int | None, held: list[BarMessage]
    ) -> None:
        """Go on after the `earlier` bars, of which `last` is the last one's time, and with those that were `held`."""
        self._terms, self._jumps = terms, jumps
        self._log = structlog.get_logger(strategy=name, symbol=terms.symbol)
        self._believed: deque[Bar] = deque(earlier.tolist(), PERIOD + 1)
        # A history file may have passed them since.
        self.held = [each for each in held if last is None or each.time >= last + min_gap(terms.timeframe)]
        self.last_seen: int | None = self.held[-1].time if self.held else last  # taken, held or dropped
        self.trouble: str | None = None  # why the latest message was not taken
        self._unusable: list[str] = []  # the faults of such messages, since the last bar
        self._awaited: int | None = None  # the earliest bar that the present gap is known to lack

    def admit(self, message: BarMessage, now: float) -> list[BarMessage]:
        """Return the bars that may now be decided on. Raises SkippedMessageError unless this is the next one."""
        if not self._amend(message):
            self._require_next(message, now)
            self.last_seen, self._awaited = message.time, None
            if not message.confirmed and self._is_filler(message.bar):
                raise SkippedMessageError("filler", f"the bar of {iso(message.time)} shows no trade")
            self.held.append(message)
        self.trouble = None
        return self._release()

    def end(self) -> list[BarMessage]:
        """Return the held bars of a symbol that is delisted. Its price has not come back, so they are booked."""
        if self.held:
            self.held[-1] = self.held[-1]._replace(delisted=True)
        return self._release()

    def on_skip(self, skip: SkippedMessageError) -> None:
        if skip.reason in _UNUSABLE:
            self._unusable = [*self._unusable[-PERIOD:], f"{skip.reason}: {skip}"]
        elif self._unusable:  # they were strays among other messages, and stand for no bar
            self._unusable, self._awaited = [], _NO_BAR
        if skip.reason != "repeated":
            self.trouble = f"{skip.reason}: {skip}"

    def _amend(self, message: BarMessage) -> bool:
        """Put a message in the place of the held bar that it corrects or confirms, if there is one."""
        for row, held in enumerate(self.held):
            if held.time == message.time and message.closed is not False:
                if is_news := message.confirmed or message.bar != held.bar:
                    self.held[row] = message._replace(fresh=held.fresh)
                return is_news
        return False

    def _require_next(self, message: BarMessage, now: float) -> None:
        """Check a bar's time. A bar that it names as `previous` is not waited for, if that came and was unusable."""
        timeframe, last, previous = self._terms.timeframe, self.last_seen, message.previous
        try:
            require_next_bar(message, last, timeframe, now)
        except SkippedMessageError as skip:
            if skip.reason != "gap" or previous is None:
                raise
            # A stray message in the midst of a real gap must not close that.
            fits = last is not None and previous <= last + len(self._unusable) * timeframe
            if not (self._unusable and (fits or self._awaited is None or previous <= self._awaited)):
                known = self._awaited if self._awaited not in (None, _NO_BAR) else None
                self._awaited, self._unusable = min(known or previous, previous), []
                raise
            self._log.error("a bar was unusable; going on without it", bar=iso(previous), cause=self._unusable[-1])
        self._unusable = []

    def _is_filler(self, bar: Bar) -> bool:
        earlier = [self.held[-1].bar] if self.held else self._believed
        if not earlier or bar[4] != earlier[-1][4] or len({each[4] for each in self._believed}) < 2:
            return False
        if bar[2] == bar[3] and self._terms.contract.kind == "forex" and is_weekend(bar[0]):
            return True  # whatever volume it claims
        return bool(is_filler(bar, earlier[-1], any(each[2] > each[3] or each[5] for each in self._believed)))

    def _release(self) -> list[BarMessage]:
        """Settle as many of the held bars as the later ones allow, oldest first."""
        released = []
        while self.held:
            bar = self.held[0].bar
            if not self.held[0].confirmed and (jump := find_jump(bar, self._believed)):
                if (bad := self._count_bad(jump)) is None:
                    self._hold(jump)
                    break
                if bad:
                    self._log.error("bad bars were dropped", bar=iso(bar[0]), bars=bad, cause=str(jump))
                    del self.held[:bad]
                    continue
                self._log.warning("a jump is confirmed, and is booked", bar=iso(bar[0]), jump=str(jump), notify=True)
            self._believed.append(bar)
            released.append(self.held.pop(0))
        return released

    def _count_bad(self, jump: Jump) -> int | None:
        """Count the held bars to drop for this jump: 0 if it is real, and None while that cannot be told."""
        bar, *later = (each.bar for each in self.held)
        if (word := ruling(self._jumps, bar[0], or_all=False)) in ("real", "drop"):
            return int(word == "drop")
        if later and is_glitch(jump, bar, later[0]):
            return 1
        if jump.kind != "move" and (back := [row for row, each in enumerate(later, 1) if is_back(jump, each[4])]):
            return back[0]
        is_settled = any(each.confirmed or each.delisted for each in self.held)
        return 0 if len(later) >= jump.witnesses or is_settled else None

    def _hold(self, jump: Jump) -> None:
        time = iso(self.held[0].time)
        self.trouble = f"the bar of {time} is held, as it may be {_MAY_BE[jump.kind]}: {jump}"
        if len(self.held) == 1:
            text = f"a bar may be {_MAY_BE[jump.kind]}, and is held until later ones bear it out"
            self._log.error(text, bar=time, cause=str(jump), later_bars=jump.witnesses)


def require_next_bar(message: BarMessage, last: int | None, timeframe: int, now: float) -> None:
    """Raise SkippedMessageError unless this is the bar that comes after `last`."""
    time, now = message.time, now + clock_slack(timeframe)
    if time > now:
        ahead = (time + timeframe - now) / 3600
        raise SkippedMessageError(
            "future", f"it closes {ahead:.1f} hours from now; times must be UTC, so check the publisher's zone"
        )
    if message.closed is False:
        raise SkippedMessageError("unfinished", "it says closed: false")
    # A long bar may end early, with its session or at a change of the clocks, if its publisher says so.
    if time + timeframe > now and not (message.closed and timeframe > 3600):
        raise SkippedMessageError(
            "unfinished", f"the bar of {iso(time)} has not closed yet; its time must be its opening"
        )
    if time == last:
        raise SkippedMessageError("repeated", f"the bar of {iso(time)} was already taken")
    if last is not None and time < last + min_gap(timeframe):
        raise SkippedMessageError(
            "out_of_order", f"{iso(time)} is not {duration_text(timeframe)} after the last bar, {iso(last)}"
        )
    if message.previous is not None and message.previous < time and (last is None or message.previous > last):
        raise SkippedMessageError("gap", f"bars before {iso(time)} are missing; waiting for them to be sent again")
