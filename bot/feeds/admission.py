"""Which bars a strategy takes: each finished bar once, in order."""

from bot.feeds.messages import BarMessage, SkipError
from strategies.market.bars import iso, least_gap
from strategies.settings import duration_text


def clock_slack(timeframe: int) -> float:
    """How far a publisher's clock may run ahead of ours."""
    return min(2.0, timeframe / 2)


def admit(message: BarMessage, last: int | None, timeframe: int, now: float) -> None:
    """Raises SkipError unless this is the bar that comes after `last`."""
    time, now = message.time, now + clock_slack(timeframe)
    if time > now:
        ahead = (time + timeframe - now) / 3600
        raise SkipError(
            "future", f"it closes {ahead:.1f} hours from now; times must be UTC, so check the publisher's zone"
        )
    if message.closed is False:
        raise SkipError("unfinished", "it says closed: false")
    # A long bar may end early, with its session or at a change of the clocks, if its publisher says so.
    if time + timeframe > now and not (message.closed and timeframe > 3600):
        raise SkipError("unfinished", f"the bar of {iso(time)} has not closed yet; its time must be its opening")
    if time == last:
        raise SkipError("repeated", f"the bar of {iso(time)} was already taken")
    if last is not None and time < last + least_gap(timeframe):
        raise SkipError(
            "out_of_order", f"{iso(time)} is not {duration_text(timeframe)} after the last bar, {iso(last)}"
        )
    if message.previous is not None and (last is None or message.previous > last):
        raise SkipError("gap", f"bars before {iso(time)} are missing; waiting for them to be sent again")


def is_fresh(time: int, timeframe: int, now: float) -> bool:
    """Whether it arrived soon after its close: within a bar's length, but allowing 5 seconds and at most 5 minutes."""
    return now - (time + timeframe) <= min(max(timeframe, 5), 300)
