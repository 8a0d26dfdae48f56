"""Finds the rows that hold bars, and parses and checks their prices, volumes and spreads."""

from itertools import permutations

import numpy as np
import pyarrow as pa

from bot.files.errors import FileError, choose_ticker, option, quoted, require
from bot.files.further import parse_further
from bot.files.layout import CLOSES_OPTION, ColumnLayout
from bot.files.names import PRICES
from bot.files.numbers import FRACTIONS, parse_numbers
from bot.files.table import SAMPLE, Cells, distinct, matches
from kernels.arrays import Bools, Floats, Integers
from strategies.market.bars import BAR, COLUMNS, Bars, validity_rules

NUMBERS = (*COLUMNS[1:], "ask open", "ask close", "adj close", "traded close", "point")
_BLOCK = 2**14  # bars that stay in the cache while their columns are filled


def select_ticker(cells: Cells, layout: ColumnLayout) -> tuple[Cells, str | None]:
    """Return the rows of one instrument, and its name."""
    if "ticker" not in layout.roles:
        return cells, layout.ticker
    texts, which = distinct(cells.columns[layout.roles["ticker"]])
    names = [name for name in dict.fromkeys(texts) if name and name != layout.header[layout.roles["ticker"]]]
    chosen = choose_ticker(names, layout.ticker) if names else layout.ticker
    if len(names) > 1:
        cells = cells.only(np.array([text == chosen for text in texts])[which])
    return cells, chosen


def parse_values(cells: Cells, layout: ColumnLayout, decimal: str) -> tuple[Cells, dict[str, Floats]]:
    """Parse the numbers of the rows that hold bars. Return those rows' other cells, and the numbers by role."""
    roles = {role: index for role, index in layout.roles.items() if role in NUMBERS}
    values, wrong = {}, {}
    for role, index in roles.items():
        mark = "." if decimal == FRACTIONS and role in ("volume", "spread") else decimal
        values[role], wrong[role] = parse_numbers(cells.columns[index], mark)
    for role in PRICES:  # where there are only closes, an order fills at the next close
        if role not in roles:
            values[role], wrong[role] = values["close"].copy(), wrong["close"]
    wanted = _is_bar(cells, layout, values, wrong)
    for role, index in roles.items():
        bad = wanted & (np.isnan(values[role]) if role in PRICES else wrong[role])
        if bad.any():
            row = int(bad.argmax())
            cause, fix = f"the {role} is missing", "correct or remove it"
            if wrong[role][row]:
                cause = f"the {role} {quoted(cells.columns[index][row].cast(pa.string()).as_py())} is not a number"
                fix = f"correct it, or see {option('columns')} and {option('decimal')}"
            raise FileError(f"{cause}; {fix}", int(cells.lines[row]))
    if not wanted.any():
        raise FileError("it holds no bars: no row has prices")
    others = [*(index for role, index in layout.roles.items() if role not in roles), *layout.further.values()]
    texts = {index: cells.columns[index] for index in others}
    cells = Cells(texts, cells.lines, cells.skipped + int((~wanted).sum())).only(wanted)
    return cells, values if wanted.all() else {role: column[wanted] for role, column in values.items()}


def further_values(cells: Cells, layout: ColumnLayout, decimal: str) -> dict[str, Floats]:
    return {
        name: parse_further(name, layout.label(index), cells.columns[index], cells.lines, decimal)
        for name, index in layout.further.items()
    }


def _is_bar(cells: Cells, layout: ColumnLayout, values: dict[str, Floats], wrong: dict[str, Bools]) -> Bools:
    """Mark the rows that are bars: not blanks, holidays, repeated headers, totals at the end, or unfinished bars."""
    wanted: Bools = values["open"] > 0
    if not wanted.all():
        wanted = np.logical_or.reduce([np.abs(values[role]) > 0 for role in PRICES])
    if (dates := cells.columns[layout.roles["date"]]).type == pa.string():
        if (worded := ~wanted & np.logical_or.reduce([wrong[role] for role in PRICES])).any():
            wanted |= worded & matches(dates, "^[^A-Za-z]*[0-9]")  # a bar after all, whose prices are broken
        dated = matches(dates[-SAMPLE if len(dates) > SAMPLE else 0 :], "[0-9]")
        wanted[len(wanted) - int(dated[::-1].argmax()) :] = False
    if "closed" in layout.roles:
        wanted &= ~matches(cells.columns[layout.roles["closed"]].cast(pa.string()), r"(?i)^\s*(false|0)\s*$")
    return wanted


def to_bars(
    values: dict[str, Floats], times: Integers, lines: Integers, layout: ColumnLayout, widen: bool
) -> tuple[Bars, int]:
    """Return valid bars without their times, and how many had their high or low moved."""
    for role in ("volume", "spread"):
        column = values.setdefault(role, np.zeros(len(lines)))
        column[np.isnan(column)] = 0
    if values["volume"][0] == -1 and (values["volume"] == -1).all():  # how some brokers say that there is none
        values["volume"][:] = 0
    first, high, low, close = (values[role] for role in PRICES)
    outside = np.flatnonzero((first > high) | (close > high) | (first < low) | (close < low))
    top = np.maximum.reduce([first[outside], close[outside], high[outside]])
    bottom = np.minimum.reduce([first[outside], close[outside], low[outside]])
    rounding = (top <= high[outside] * (1 + 1e-9)) & (bottom >= low[outside] * (1 - 1e-9))  # as in adjusted prices
    mend = (rounding | widen) & (high[outside] >= low[outside])
    high[outside[mend]], low[outside[mend]] = top[mend], bottom[mend]

    sound = np.logical_and.reduce([met for met, _ in validity_rules(values)])
    require(sound, lines, lambda row: _explain(values, times, layout, row))
    bars = np.zeros(len(lines), BAR)
    for start in range(0, len(bars), _BLOCK):
        for role in COLUMNS[1:]:
            bars[role][start : start + _BLOCK] = values[role][start : start + _BLOCK]
    return bars, int((mend & ~rounding).sum())


def adjust(bars: Bars, adjusted: Floats, lines: Integers, layout: ColumnLayout) -> None:
    """Scale each bar, with its spread, by its adjusted close over its close."""
    with np.errstate(all="ignore"):
        factors = adjusted / bars["close"]
        for role in (*PRICES, "spread"):
            bars[role] *= factors
    require(
        np.logical_and.reduce([met for met, _ in validity_rules(bars)]),
        lines,
        lambda row: (
            f"the adjusted close is {'missing' if np.isnan(adjusted[row]) else format(adjusted[row], '.10g')}; correct "
            f"it, or read the prices unadjusted with {option('columns', 'close=' + str(layout.roles['close'] + 1))}"
        ),
    )


def _explain(values: dict[str, Floats], times: Integers, layout: ColumnLayout, row: int) -> str:
    """Say what is wrong with a bar, and what to do. The other bars show whether it is a slip or the file's way."""
    bar = {role: column[row] for role, column in values.items()}
    fault, fix = next(fault for met, fault in validity_rules(bar) if not met), "correct or remove it"
    shown = ", ".join(f"{role} {bar[role]:.10g}" for role in COLUMNS[1 : 5 if "volume" not in fault else 6])
    least, count = min(PRICES, key=lambda role: bar[role]), len(times)
    if bar[least] < 0:
        fault = f"the {least} is negative"
        fix = (
            "returns and costs are shares of the price, so prices below zero cannot be traded here; "
            "export a stretch without them, or futures that are adjusted by ratio, not by difference"
        )
    elif bar[least] == 0:
        fault = f"the {least} is 0, not a positive number, so it was not recorded"
        fix = f"{np.sum(values[least] == 0):,} of {count:,} bars are like this; fill them in or remove them"
        fix += f", or read the closes alone with {CLOSES_OPTION}" * bool(values["close"].all())
    elif "outside" in fault:
        outside = _outside(*(values[role] for role in PRICES))
        fix = f"{outside:,} of {count:,} bars are like this; "
        if order := _better_order(values, times):
            fix += f"the columns fit another order; give it with {layout.as_option(order)}"
        elif outside > max(2, 0.9 * count):
            fix += f"these columns are not one bar's prices; name the right ones with {option('columns')}"
        elif bar["high"] < bar["low"]:
            fix += "this one's high is below its low, so correct or remove it"
        else:
            fix += f"correct them, or stretch their highs and lows with {option('widen')}"
    return f"{fault} ({shown}); {fix}"


def _outside(first: Floats, high: Floats, low: Floats, close: Floats) -> int:
    return int(np.sum((np.maximum(first, close) > high) | (np.minimum(first, close) < low)))


def _better_order(values: dict[str, Floats], times: Integers) -> dict[str, str]:
    """Return what each price really is, if another order makes the bars sound. An open is near the last close."""
    rows = np.argsort(times[:_BLOCK], kind="stable")
    prices = {role: values[role][rows] for role in PRICES}

    def misfit(order: tuple[str, ...]) -> tuple[int, float]:
        leaps = prices[order[0]][1:].clip(0, 1e15) - prices[order[3]][:-1].clip(0, 1e15)
        return _outside(*(prices[role] for role in order)), float(np.abs(leaps).sum())

    best = min(permutations(PRICES), key=misfit)
    return dict(zip(best, PRICES, strict=True)) if 5 * misfit(best)[0] < misfit(PRICES)[0] else {}
