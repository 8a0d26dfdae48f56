"""Puts a backtest's summary into words, for the terminal and the report."""

from textwrap import fill
from typing import Any

from bot.research.verdict import lost_text
from bot.text import listing, table

_WIDTH = 100
_UNITS = {"times": "bar", "days": "day"}
_CUT = "cut sizes on {times}, by {mean_cut:.0%} on average; "
_LIMITS = {
    "risk.max_exposure": _CUT + "they asked for up to {peak:,.1f} times the equity",
    "risk.max_margin": _CUT + "they asked for up to {peak:.0%} of the equity",
    "risk.max_trade_loss": _CUT + "a stop would have lost up to {peak:.1%} of the equity",
    "risk.max_daily_loss": "closed all positions on {days}, at losses of up to {peak:.1%}",
    "risk.max_drawdown": "halted trading on {first:.10}, at a fall of {peak:.1%}, for the rest of the backtest",
    "risk.max_entries": "kept entries out on {times}",
    "risk.max_jump": "kept entries out on {times}, after moves of up to {peak:,.0f} ATR",
    "risk.blackouts": "delayed entries on {times}",
    "the smallest order": "kept entries out on {times}; more account.capital lifts that",
}


def format_ratio(value: float | None) -> str:
    return "none" if value is None else f"{value:.2f}"


def format_share(value: float | None, sign: str = "") -> str:
    return "none" if value is None else f"{value:{sign},.1%}"


def format_money(amount: float, currency: str, sign: str = "+") -> str:
    return f"{amount:{sign},.{2 if abs(amount) >= 1 or amount == 0 else 6}f} {currency}"


def format_figures(summary: dict[str, Any]) -> dict[str, str]:
    """Return the main figures as labelled text."""
    in_sample, gate, currency = summary["in_sample"], summary["gate"], summary["assumptions"]["currency"]

    def money(amount: float, sign: str = "+") -> str:
        return format_money(amount, currency, sign)

    rows = _counts(summary)
    rows["net profit"] = money(summary["net_profit"]) + " after costs, " + "NOT " * bool(in_sample) + "out of sample"
    if in_sample:
        later = summary["bars"] - in_sample["bars"]
        rows["  in sample"] = f"{money(in_sample['net_profit'])} on {in_sample['bars']:,} bars up to the model's last"
        rows["  out of sample"] = f"{money(in_sample['later_net_profit'])} on {later:,} later bars"
    of_capital = format_share(summary["max_drawdown"] / summary["assumptions"]["capital"])
    of_peak = "which was lost" if summary["capital_lost"] else f"at most {summary['max_drawdown_share']:.1%} of a peak"
    rows |= {
        "a year": _yearly(summary),
        "costs paid": money(sum(summary["costs"].values()), sign=""),
        "max drawdown": f"{money(summary['max_drawdown'], sign='')} ({of_capital} of the capital, {of_peak})",
        "profit factor": format_ratio(summary["profit_factor"]),
        "Sharpe ratio": format_ratio(summary["sharpe_ratio"]),
    }
    if rules := summary["baseline"]:
        made = f"Sharpe ratio {format_ratio(rules['sharpe_ratio'])}; {_yearly(rules)}"
        rows["fixed rules"] = made if rules["net_profit"] else "no trade was worth its costs"
    if fine := summary["without_lot_steps"]:
        rows["any lot size"] = (
            f"Sharpe ratio {format_ratio(fine['sharpe_ratio'])} with {fine['positions']:,.1f} positions; "
            f"whole lots hold {summary['positions']:,.1f}, and miss it by {format_share(fine['tracking_error'])} a year"
        )
    state = f"open on {gate['open_share']:.0%} of the bars" if gate["enabled"] else "the gate is turned off"
    notes = ", compounded" * (gate["compounds"] and gate["ever_open"]) + f", {state}"
    notes += f", halted on {gate['halted'][:10]}" if gate["halted"] else ""
    return rows | {"with the gate" if gate["enabled"] else "with the limits": money(gate["net_profit"]) + notes}


def _counts(summary: dict[str, Any]) -> dict[str, str]:
    rows = {"bars": f"{summary['bars']:,}, from {summary['first_bar'][:10]} to {summary['last_bar'][:10]}"}
    if len(symbols := summary["symbols"]) > 1:
        rows["symbols"] = f"{len(symbols):,}, of which {summary['positions']:,.1f} are held on average"
        if idle := [name for name, own in symbols.items() if not own["fills"]]:
            rows["never traded"] = listing(idle)
        if doubtful := [name for name, own in symbols.items() if own["untradeable"]]:
            rows["untradeable"] = listing(doubtful)
    counts = {kind: summary[f"{kind}_trainings"] for kind in ("early", "refused", "failed")}
    counts["online studies"] = summary["studies"]
    if summary["trainings"]:
        kinds = "".join(f", {n:,} {kind}" for kind, n in counts.items() if n)
        rows["trainings"] = f"{summary['trainings']:,} on {summary['device']}{kinds}"
        rows["market changes"] = str(len(summary["market_changes"]))
    won = f", {summary['win_rate']:.1%} won" if summary["trades"] else ""
    fills = f", in {summary['fills']:,} fills" * (summary["fills"] > 2 * summary["trades"])
    return rows | {"trades": f"{summary['trades']:,}{won}{fills}"}


def _yearly(figures: dict[str, Any]) -> str:
    made, volatility = format_share(figures["yearly_return"], "+"), format_share(figures["volatility"])
    return f"{made} of the capital, at a volatility of {volatility}"


def format_limits(summary: dict[str, Any]) -> dict[str, str]:
    """Say what each limit that bound did to the gated account, by the key that lifts it."""
    texts = {}
    for name, bound in summary["gate"]["limits"].items():
        counts = {key: f"{bound['times']:,} {unit}{'s' * (bound['times'] > 1)}" for key, unit in _UNITS.items()}
        texts[name] = _LIMITS[name].format_map(bound | counts | {"peak": bound["peak"] or 0})
    return texts


def format_summary(summary: dict[str, Any]) -> str:
    parts = [fill(lost_text(summary["capital_lost"]), _WIDTH)] if summary["capital_lost"] else []
    parts.append(table(format_figures(summary)))
    if limits := format_limits(summary):
        lines = (fill(f"{name} {text}", _WIDTH, subsequent_indent="  ") for name, text in limits.items())
        parts.append("\n".join(["Limits that bound the gated account; each key lifts its own", *lines]))
    parts += [f"Assumed\n{table(summary['assumptions'])}", fill(f"Verdict: {summary['verdict']}", _WIDTH)]
    return "\n\n".join(parts)
