"""Checks each symbol and the account at the venue."""

import time
from collections import defaultdict
from collections.abc import Mapping

from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.execution.preflight import refusals, tradeable_specs
from bot.text import listing, plain, printable
from bot.venues.venue import DelistedError, Venue, VenueError
from strategies.market.bars import NO_BARS, iso
from strategies.settings import DAY

_ALIKE = 3  # errors in a row that are the same to the letter are about the venue, and not about a symbol


class SymbolSurvey:
    """Asks the venue about each symbol once, however many strategies have it."""

    def __init__(self, venue: Venue, has_feed: bool) -> None:
        self._venue, self._has_feed = venue, has_feed
        self._last_bars: dict[tuple[str, int], int | None] = {}
        self._errors: list[str] = []  # the latest, in a row

    async def check(self, strategy: StrategySettings) -> str:
        symbols, last_bars, faults = strategy.streams if self._has_feed else strategy.traded, {}, {}
        for symbol in symbols:
            try:
                last_bars[symbol] = await self._ask(symbol, strategy.timeframe)
            except (UserError, VenueError) as error:
                if len(symbols) == 1 or self._is_down:
                    raise
                faults[symbol] = error
        if mistakes := _mistakes(faults, len(symbols)):
            raise UserError(mistakes)
        silent = [symbol for symbol, last in last_bars.items() if last is None]
        if len(symbols) == 1:
            spec = await self._venue.spec(strategy.symbol)
            found = [f"{spec.name}, from {plain(float(spec.min_quantity) / strategy.contract.contract_size)} lots"]
        else:
            found = [f"{len(last_bars):,} symbols", *([f"delisted, and passed over: {listing(faults)}"] * bool(faults))]
        if self._has_feed and len(silent) < len(last_bars):
            found.append(f"its last bar opened at {iso(max(filter(None, last_bars.values())))}")
        if self._has_feed and silent:
            found.append("no recent bars" + f" of {listing(silent)}" * (len(symbols) > 1))
        return "; ".join(found)

    @property
    def _is_down(self) -> bool:
        return len(self._errors) >= _ALIKE and len(set(self._errors[-_ALIKE:])) == 1

    async def _ask(self, symbol: str, timeframe: int) -> int | None:
        """Return the time of a symbol's last bar, if the venue is the feed and has a recent one."""
        if (symbol, timeframe) not in self._last_bars:
            now, span = int(time.time()), min(1000 * timeframe, max(10 * timeframe, 7 * DAY))
            try:
                await self._venue.spec(symbol)
                bars = await self._venue.bars(symbol, timeframe, now - span, now) if self._has_feed else NO_BARS
            except (UserError, VenueError) as error:
                self._errors.append(str(error))
                raise
            self._errors.clear()
            self._last_bars[symbol, timeframe] = int(bars["time"][-1]) if len(bars) else None
        return self._last_bars[symbol, timeframe]


async def check_account(venue: Venue, live: Mapping[str, StrategySettings]) -> str:
    account = await venue.account()
    specs = await tradeable_specs(venue, live)
    if mistakes := [f"{name}: {found}" for name, own in specs.items() if (found := _mistakes(refusals(own), len(own)))]:
        raise UserError("\n".join(mistakes))
    kind = "demo" if account.demo else "REAL MONEY"
    return f"{account.id} ({kind}), equity {account.equity:,.2f} {account.currency}; live: {listing(live) or 'none'}"


def _mistakes(faults: Mapping[str, Exception], total: int) -> str:
    """Name every symbol that is at fault, with each cause once. A delisting is none while other symbols are left."""
    causes: dict[str, list[str]] = defaultdict(list)
    for symbol, error in faults.items():
        if len(faults) == total or not isinstance(error, DelistedError):
            causes[str(error).replace(symbol, "")].append(symbol)
    lines = [f"{printable(', '.join(symbols))}: {faults[symbols[0]]}" for symbols in causes.values()]
    count = sum(map(len, causes.values()))
    if len(lines) > 5:
        lines[5:] = ["and " + printable(", ".join(symbol for symbols in [*causes.values()][5:] for symbol in symbols))]
    return "\n".join([f"{count:,} of {total:,} symbols", *lines]) if lines else ""
