"""Stand-ins for the venues, behind one set of controls, so that one suite can test every adapter.

Each module has `VARIANTS`, a list of names, and `stage(variant, request)`, a context manager that yields a `FakeVenue`.
`request` is pytest's, for other fixtures. It puts the secrets that its adapter needs in the environment.
"""

from decimal import Decimal
from typing import Protocol
from unittest.mock import patch

from pydantic import TypeAdapter

from bot.config.brokers import BrokerSettings
from bot.venues.venue import open_venue

OWNER = "hb0a1b"


def on_clock(clock):
    """Return a context in which stand-ins, adapters and their libraries all take `clock.now()` for the time of day."""
    return patch("time.time", clock.now)


class FakeVenue(Protocol):
    """A demo account with equity of 100,000, which charges a commission. It tells the time by `time.time()`.

    The controls act on `symbol`, and `on` gives the same controls for another. What is to happen to the next order, and
    the counts of orders and requests, are the account's. A market is open until it is shut.
    """

    keys: dict  # the config's broker section
    symbol: str
    symbols: list[str]  # at least three, `symbol` first, all quoted in the account's currency
    units: Decimal  # a size of which a quarter is still a valid order, worth under 20,000
    bid: float
    ask: float
    orders: int  # market orders of ours that have reached the venue, refused ones too
    requests: int  # of any kind that have reached the venue, or its bridge
    net: Decimal  # the position in the symbol, ours and the user's
    resting: int  # stops and take-profits that stand
    uncovered: Decimal  # units of our position that no stop would close
    fills_in_part = True  # or else our entries are all or nothing

    def connect(self, owner=OWNER):
        return open_venue(TypeAdapter(BrokerSettings).validate_python(self.keys), owner)

    def on(self, symbol):
        """Return these controls for another of the account's symbols."""

    def list_symbols(self, count):
        """List further symbols until `symbols` has so many, and return it. Call it before connecting."""

    def move(self, bid, spread=None):
        """The spread stays unless it is given. Stops and take-profits that it reaches are filled."""

    def shut(self):
        """The market closes: its last price stays, and orders are refused. Quotes may take five minutes to tell."""

    def reopen(self): ...

    def delist(self):
        """The venue closes every position in the symbol at the present price, and ends it for good.

        An adapter may take an hour to notice.
        """

    def roll_over(self, long, short):
        """Our position pays this share of its value at the bid, by its side. Negative is a credit."""
        if self.net:
            self.charge_swap(round(abs(float(self.net)) * self.bid * (long if self.net > 0 else short), 2))

    def add_bars(self, timeframe, bars):
        """Later ones may be added. One that has not closed yet is shown as the venue shows a forming bar."""

    def lose_next_reply(self):
        """The next order is carried out, and its reply never comes."""

    def lose_next_order(self):
        """The next order gets no reply and is not carried out."""

    def reject_next_order(self):
        """For want of margin."""

    def fill_half_of_next_order(self): ...

    def trade_by_hand(self, units):
        """The user opens a position of their own, with no stop."""

    def close_by_hand(self):
        """The user closes our position."""

    def charge_swap(self, fee):
        """On our whole position. It is in the deals at the latest when the position has been closed."""
