"""Lays out what `status` has found: a line for each strategy, or one strategy in full with a line for each symbol."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from bot.service.health.blockers import SYMBOL_CODES, URGENT
from bot.text import listing, plain, printable, table

Facts = Mapping[str, Any]
_WIDTH, _GAP = 120, "  "
_MOST_NOTES = 10
_NOT_IN_DETAIL = "symbols", "reason", "positions", "days_to_open"  # `not_proven` gives the days in words


def status_text(report: Facts, in_detail: bool) -> str:
    """Lay out a report. A lone strategy of one symbol is always shown in detail."""
    strategies, left_open = report["strategies"], report["left_open"]
    if in_detail or (len(strategies) == 1 and not any(map(_is_basket, strategies.values()))):
        parts = [_detail(name, facts) for name, facts in strategies.items()]
        parts += [table({"left_open": facts}) for facts in left_open] if len(left_open) < 2 else [_left_open(left_open)]
        return "\n\n".join(parts)
    rows = [_strategy_row(name, facts) for name, facts in strategies.items()]
    notes = ["The daemon is not running."] * (report["running"] is False) + _notes(strategies)
    notes += _left_open_notes(left_open)
    return "\n".join([_columns(rows), "", *map(_wrapped, notes), "`habibot status --strategy NAME` shows one in full."])


def _is_basket(facts: Facts) -> bool:
    return facts.get("position", 0) is None


def _strategy_row(name: str, facts: Facts) -> dict[str, str]:
    if "symbols" not in facts:  # its policy does not load
        return {"strategy": name, "not trading": "failed"}
    symbols, real = facts["symbols"].values(), facts["real"]
    target = f"/{facts['target_volatility']:.0%}" if facts["target_volatility"] else "%"
    return {
        "strategy": name,
        "symbols": _traded(facts) if _is_basket(facts) else facts["symbol"],
        "stale": _count(each["stale"] for each in symbols),
        "held": _count(each["position"] for each in symbols),
        "last bar": _minute(facts["last_bar"]),
        "profit": f"{_money(facts['profit'])} {facts['currency'] or ''}".rstrip(),
        "vol": "" if facts["volatility"] is None else f"{100 * facts['volatility']:.1f}{target}",
        "gate": f"{facts['evidence']:.0%}" if facts["gate"] == "shut" else facts["gate"],
        "real": _count(each["real"] and each["real"]["position"] for each in symbols) if real else "",
        "real profit": _money(real["profit"]) if real else "",
        "not trading": (facts["reason"] or "").replace("_", " "),
    }


def _notes(strategies: Mapping[str, Facts]) -> list[str]:
    """Say in full what calls for an operator, once for all the strategies of which it is true."""
    found: dict[tuple[int, str], list[str]] = defaultdict(list)
    for name, facts in strategies.items():
        if (code := facts.get("reason", "failed")) in URGENT:
            found[URGENT.index(code), facts["not_trading"]].append(name)
        if error := facts.get("feed_error"):
            found[-1, f"the feed fails: {error}"].append(name)
        blocked: dict[str, dict[str, str]] = defaultdict(dict)
        for symbol, own in facts.get("symbols", {}).items():
            if own["reason"] in URGENT and own["not_trading"] != facts["not_trading"] and not error:
                blocked[own["reason"]][symbol] = own["not_trading"]
        for code, texts in blocked.items():
            text = next(iter(texts.values()))
            found[URGENT.index(code), f"{listing(texts, 5)}: {text}" if _is_basket(facts) else text].append(name)
    notes = [f"{listing(names, 3)}: {text}" for (_, text), names in sorted(found.items())]
    return notes[:_MOST_NOTES] + [f"And {len(notes) - _MOST_NOTES} more notes."] * (len(notes) > _MOST_NOTES)


def _left_open_notes(left_open: Sequence[Facts]) -> Iterator[str]:
    held = defaultdict(list)
    for each in left_open:
        held[each["strategy"], each["account"]].append(f"{plain(each['position'])} lots of {each['symbol']}")
    for (name, account), positions in held.items():
        yield f"{name}: left open on {account}, and no longer managed: {listing(positions, 5)}"


def _left_open(left_open: Sequence[Facts]) -> str:
    return _columns(
        [
            {
                "left open": each["symbol"],
                "position": _number(each["position"]),
                "stop": _number(each["stop"]),
                "profit": _money(each["profit"]),
                "account": f"{each['account']}, for {each['strategy']}",
            }
            for each in left_open
        ]
    )


def _detail(name: str, facts: Facts) -> str:
    shown = {key: value for key, value in facts.items() if key not in _NOT_IN_DETAIL}
    if not shown.get("feed_error"):
        shown.pop("feed_error", None)
    volatility, target, evidence = (shown.pop(key, None) for key in ("volatility", "target_volatility", "evidence"))
    if not _is_basket(facts):
        return table({"strategy": name, **shown})
    del shown["symbol"], shown["position"], shown["target"]
    shown["profit"] = _money(facts["profit"])
    shown["real"] = facts["real"] and {key: facts["real"][key] for key in ("account", "positions", "currency")} | {
        key: _money(facts["real"][key]) for key in ("exposure", "profit", "fees")
    }
    shown["gate"] += f", with {evidence:.0%} of the evidence that opens it" * (facts["gate"] == "shut")
    measured = "not yet measured" if volatility is None else f"{volatility:.1%} a year"
    head = {"strategy": name, "symbols": _traded(facts), "positions": facts["positions"]}
    head["volatility"] = measured + (f", and its target is {100 * target:g}%" if target else "")
    order = [*SYMBOL_CODES[:-1], None, SYMBOL_CODES[-1]]
    symbols = sorted(facts["symbols"].items(), key=lambda pair: order.index(pair[1]["reason"]))
    rows = [_symbol_row(symbol, own, has_real=bool(facts["real"])) for symbol, own in symbols]
    return f"{table(head | shown)}\n\n{_columns(rows, may_overflow=True)}"


def _symbol_row(symbol: str, facts: Facts, has_real: bool) -> dict[str, str]:
    row = {
        "symbol": symbol,
        "last bar": _minute(facts["last_bar"]),
        "position": _number(facts["position"]),
        "target": _number(facts["target"]),
        "profit": _money(facts["profit"]),
    }
    if real := facts["real"]:
        row |= {"real": _number(real["position"]), "its target": _number(real["target"])}
        row |= {"stop": _number(real["stop"]), "real profit": _money(real["profit"])}
    elif not has_real:
        row["stop"] = _number(facts["stop"])
    return row | {"not trading": facts["not_trading"] or ""}


def _columns(rows: Sequence[Mapping[str, str]], may_overflow: bool = False) -> str:
    """Align rows under their keys: the first column and the last to the left, and those between to the right.

    An empty column is left out, and long names in the first two are shortened to fit the width.
    With `may_overflow`, the last is left out of that sum.
    """
    keys = max((list(row) for row in rows), key=len)
    keys = [key for key in keys[:-1] if any(row.get(key) for row in rows)] + keys[-1:]
    cells = [keys, *([printable(row.get(key, "")) for key in keys] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    excess = sum(widths[: -1 if may_overflow else None]) + len(_GAP) * (len(keys) - 1) - _WIDTH
    for _ in range(excess):
        place = 1 if widths[1] > max(widths[0] // 2, 16 if may_overflow else 8) else 0
        widths[place] = max(widths[place] - 1, 8)

    def line(row: Sequence[str]) -> str:
        first, *figures = (_shortened(cell, width) for cell, width in zip(row[:-1], widths, strict=False))
        aligned = (" " * (width - cell_len(cell)) + cell for cell, width in zip(figures, widths[1:], strict=False))
        return _GAP.join([set_cell_size(first, widths[0]), *aligned, row[-1]]).rstrip()

    return "\n".join(map(line, cells))


def _wrapped(text: str) -> str:
    text = printable(text)
    return textwrap.fill(text, max(_WIDTH + len(text) - cell_len(text), _WIDTH // 2), subsequent_indent=_GAP)


def _shortened(text: str, width: int) -> str:
    """Leave out the middle, since like names differ at either end."""
    if cell_len(text) <= width:
        return text
    tail = (width - 1) // 2
    return f"{set_cell_size(text, width - 1 - tail)}~{set_cell_size(text[::-1], tail)[::-1]}"


def _traded(facts: Facts) -> str:
    return _count(not each["ended"] for each in facts["symbols"].values())


def _count(flags: Iterable[object]) -> str:
    return f"{sum(map(bool, flags)):,}"


def _minute(time: str | None) -> str:
    return "none" if time is None else time[:16].replace("T", " ")


def _money(value: float) -> str:
    """Give cents up to a million, and four digits of less than 1, as in an account of coins."""
    return _number(value, 4) if abs(value) < 1 else f"{value:,.{2 * (abs(value) < 1e6)}f}"


def _number(value: float | None, digits: int = 7) -> str:
    return "" if value is None else plain(float(f"{value:.{digits}g}") + 0.0)
