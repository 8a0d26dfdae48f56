"""The same bars, written as different programs write them."""

from datetime import UTC, datetime

import numpy as np
import pytest

from bot.config.file import FileSettings
from bot.errors import UserError
from bot.files import read_bars
from strategies.market.bars import COLUMNS
from tests.helpers import at, trending

HEADER = "time,open,high,low,close,volume"
BARS = trending(60, timeframe=3600, end=at("2024-03-15"))
BARS["volume"], BARS["spread"] = np.arange(1001, 1061), 0


def rows(template, bars=BARS):
    """`t` is a bar's time, `s` that in seconds, and `o`, `h`, `l`, `c` and `v` are its values."""
    return [
        template.format(t=datetime.fromtimestamp(bar[0], UTC), s=bar[0], **dict(zip("ohlcv", bar[1:], strict=False)))
        for bar in bars.tolist()
    ]


def clean(bars=BARS):
    return [HEADER, *rows("{t:%Y-%m-%d %H:%M},{o},{h},{l},{c},{v:.0f}", bars)]


def flat(*times):
    """Bars at these times, each with its own volume."""
    return [HEADER, *(f"{time},2,3,1,2,{volume}" for volume, time in enumerate(times))]


def read(folder, content, timezone="UTC", timeframe=None, **settings):
    path = folder / "bars"
    path.write_bytes(content if isinstance(content, bytes) else "".join(f"{line}\n" for line in content).encode())
    return read_bars(path, timezone, timeframe, FileSettings(**settings))


def refusal(*arguments, **settings):
    with pytest.raises(UserError) as refused:
        read(*arguments, **settings)
    return str(refused.value)


def assert_same(ours, expected=BARS):
    for name in COLUMNS:
        np.testing.assert_array_equal(ours[name], expected[name], name)
