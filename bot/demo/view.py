"""Shows the demo's progress and summary. Like `habibot status`, it only reads the journal."""

import asyncio
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table

from bot.config.schema import Config
from bot.engine.trade import Trade
from bot.service.health.status import status
from bot.store.journal import Journal
from bot.text import table
from strategies.market.bars import iso
from strategies.market.market import Market

_LABEL = "a SYNTHETIC market with a planted trend"
_RECENT = 8


def _read(config: Config) -> tuple[dict[str, Any], list[Trade]]:
    with Journal(config.state_dir) as journal:
        return status(config)["strategies"]["demo"], list(journal.trades("demo"))


def _headline(facts: dict[str, Any]) -> str:
    if not facts["bars"]:
        return "Starting the daemon and its trainer; the first run also compiles the kernels"
    return (
        f"{facts['bars']:,} bars, {facts['trainings']} trainings on {facts['device']}, {facts['trades']} trades, "
        f"position {facts['position']:+,.0f}, profit {facts['profit']:+,.2f} USD"
    )


def _panel(facts: dict[str, Any], trades: list[Trade], total: int) -> Panel:
    recent = Table("closed", "side", "opened at", "closed at", "profit", "reason", box=None)
    for trade in trades[-_RECENT:]:
        prices = f"{trade.open_price:.5f}", f"{trade.close_price:.5f}"
        profit = f"[{'green' if trade.profit > 0 else 'red'}]{trade.profit:+7.2f}"
        recent.add_row(iso(trade.close_time), trade.side, *prices, profit, trade.reason)
    model = f"last bar {facts['last_bar'] or 'none'}, model {facts['model'] or 'none'}"
    health = f"relevance {facts['relevance']:.2f}, evidence gate {facts['gate']}"
    body = Group(ProgressBar(total, facts["bars"]), "", _headline(facts), model, health, "", recent)
    return Panel(body, title=f"habibot on {_LABEL}", width=84)


async def watch(config: Config, total: int) -> None:
    """Show a live panel on a terminal, or else print a line a second."""
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    shown = ""
    console.print(f"The real daemon, fed over MQTT with {_LABEL}.")
    with Live(console=console, auto_refresh=False, transient=not console.is_terminal) as live:
        while True:
            facts, trades = _read(config)
            if console.is_terminal:
                live.update(_panel(facts, trades, total), refresh=True)
            elif shown != (shown := _headline(facts)):
                console.print(shown)
            await asyncio.sleep(0.2 if console.is_terminal else 1)


def summary(config: Config, market: Market) -> str:
    facts, trades = _read(config)
    rows = {
        "bars": f"{facts['bars']:,}",
        "trainings": f"{facts['trainings']} on {facts['device']}",
        "trades": f"{len(trades)}, of which {sum(trade.profit > 0 for trade in trades)} won",
        "net profit": f"{facts['profit']:+,.2f} USD after costs, out of sample, on a virtual account",
        "evidence gate": facts["gate"],
    }
    return f"Summary of {_LABEL}\n{table(rows)}\n\nAssumed\n{table(market.assumptions())}"
