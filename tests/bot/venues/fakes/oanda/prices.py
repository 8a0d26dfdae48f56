"""The stand-in's instruments, prices and candles."""

import time
from datetime import UTC, datetime
from decimal import Decimal

from strategies.market.bars import iso
from strategies.settings import parse_duration
from tests.bot.venues.fakes.oanda.description import require

MARGIN_RATE = Decimal("0.02")
MOST_UNITS = 100_000_000
_GRANULARITIES = "S5 S10 S15 S30 M1 M2 M4 M5 M10 M15 M30 H1 H2 H3 H4 H6 H8 H12 D W"


def stamp(moment=None):
    return datetime.fromtimestamp(moment or time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


class Instrument:
    """On an account in dollars."""

    def __init__(self, name, bid, spread, unit_digits=0):
        self.name, self.bid, self.spread, self.unit_digits = name, Decimal(bid), Decimal(spread), unit_digits
        self.digits = -self.spread.as_tuple().exponent
        self.tradeable, self.shut_at = True, None
        self.terms = {"financing": {"longRate": "-0.0323", "shortRate": "0.0121"}}
        self.largest_position = 0  # for no limit
        self.bars = {}  # by timeframe, then by time

    @property
    def conversion(self):
        return 1 if self.name.endswith("USD") else 1 / self.bid

    def price(self, units):
        return self.bid + self.spread if units > 0 else self.bid

    def details(self):
        return {
            "name": self.name,
            "type": "METAL" if self.name.startswith("X") else "CURRENCY" if self.name.index("_") == 3 else "CFD",
            "displayPrecision": self.digits,
            "tradeUnitsPrecision": self.unit_digits,
            "minimumTradeSize": Decimal(10) ** -self.unit_digits,
            "maximumOrderUnits": str(MOST_UNITS),
            "maximumPositionSize": str(self.largest_position),
            "marginRate": MARGIN_RATE,
            **self.terms,
        }

    def pricing(self, query):
        bids, asks = ([{"price": self.price(side), "liquidity": 10_000_000}] for side in (-1, 1))
        state = {"time": stamp(self.shut_at), "tradeable": self.tradeable}
        price = {"instrument": self.name, **state, "bids": bids, "asks": asks}
        reply = {"prices": [price | {"closeoutBid": self.price(-1), "closeoutAsk": self.price(1)}], "time": stamp()}
        if query.get("includeHomeConversions") == "true":
            base, counter = self.name.split("_")
            reply["homeConversions"] = [
                {"currency": currency} | dict.fromkeys(("accountGain", "accountLoss", "positionValue"), str(rate))
                for currency, rate in ((base, self.bid * self.conversion), (counter, self.conversion))
            ]
        return reply

    def candles(self, query):
        name, count, now = query["granularity"], int(query.get("count", 500)), time.time()
        require(name in _GRANULARITIES.split(), f"no granularity {name}")
        require(0 < count <= 5000, "at most 5,000 candles")
        require(not {"from", "to", "count"} <= query.keys(), "no count with both from and to")
        span = {key: datetime.fromisoformat(query[key]).timestamp() for key in ("from", "to") if key in query}
        require(max(span.values(), default=0) <= now, "a time in the future")
        timeframe = parse_duration(name.ljust(2, "1"))
        in_utc = query.get("alignmentTimezone") == "UTC" and query.get("dailyAlignment") == "0"
        require(timeframe <= 3600 or in_utc, "these candles would be cut at 17:00 in New York")
        require(name != "W" or query.get("weeklyAlignment") == "Monday", "these weeks would begin on Friday")
        bars = self.bars.get(timeframe, {})
        times = sorted(each for each in bars if span.get("from", 0) - timeframe < each <= span.get("to", now))
        times = times[:count] if "from" in span else times[-count:]
        candles = [self._candle(bars[each], query.get("price", "M"), each + timeframe <= now) for each in times]
        return {"instrument": self.name, "granularity": name, "candles": candles}

    def _candle(self, bar, sides, complete):
        opening, *prices, volume, spread = bar
        candle = {"time": iso(opening).replace("Z", ".000000000Z"), "volume": int(volume), "complete": complete}
        for side, share in (("bid", 0), ("mid", 0.5), ("ask", 1)):
            if side[0].upper() in sides:
                texts = (f"{price + share * spread:.{self.digits}f}" for price in prices)
                candle[side] = dict(zip("ohlc", texts, strict=True))
        return candle
