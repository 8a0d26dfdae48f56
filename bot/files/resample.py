"""Makes longer bars from shorter ones, cut by the wall clock: days begin at its midnight, and weeks on Monday."""

import numpy as np

from bot.files.errors import FileError, option
from bot.files.series import BarSeries, first_reading
from strategies.market.bars import iso, whole_gap
from strategies.market.merging import A_MONDAY, merged_bars
from strategies.market.zones import zone
from strategies.settings import DAY, duration_text


def resample(series: BarSeries, timeframe: int, timezone: str) -> BarSeries:
    """Merge the bars into longer ones. With `timezone` UTC, the wall clock is that of the file's own offsets."""
    bars, times = series.bars, series.bars["time"]
    cannot = f"its {duration_text(series.timeframe)} bars do not make {duration_text(timeframe)} bars"
    if timeframe % series.timeframe:
        raise FileError(f"{cannot}; give a multiple to {option('resample')}")
    if timeframe > 366 * DAY:
        raise FileError(f"{cannot}; give a year at most to {option('resample')}")
    local = times + series.offsets if timezone == "UTC" else zone(timezone).to_local(times)
    into = (local - A_MONDAY) % timeframe
    lengths = np.diff(times, append=times[-1] + series.timeframe).clip(max=series.timeframe)  # some are cut short
    if (across := into + lengths > timeframe).any():
        raise FileError(
            f"{cannot}: that of {iso(times[across.argmax()])} would lie in two of them; "
            f"name the zone whose clock they keep with {option('timezone', 'ZONE')}"
        )
    # As with terminals' own bars, the hour that comes twice makes two short bars, but lengthens a long one.
    slots = times - into if timeframe <= 3600 else np.maximum.accumulate(local - into)
    starts = np.flatnonzero(np.diff(slots, prepend=slots[0] - 1))

    longer = merged_bars(bars, starts)
    by_zone = timeframe > 3600 and timezone != "UTC"
    longer["time"] = first_reading(slots[starts], timezone) if by_zone else (times - into)[starts]
    end = times[-1] + timeframe - into[-1]
    if by_zone:
        end = first_reading(slots[-1:] + timeframe, timezone)[0]
    ends_on_the_wall = series.timeframe > 3600 and into[-1] + series.timeframe == timeframe
    if times[-1] + series.timeframe < end and not ends_on_the_wall:
        longer = longer[:-1]
    if not len(longer):
        raise FileError(f"{cannot}: there are too few to finish one")
    if (np.diff(longer["time"]) < whole_gap(timeframe)).any():
        raise FileError(f"{cannot} across a change of its clock; name a fixed zone with {option('timezone', 'UTC+2')}")
    return series._replace(bars=longer, offsets=series.offsets[starts][: len(longer)], timeframe=timeframe)
