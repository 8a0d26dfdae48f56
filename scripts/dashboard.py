"""Builds the Grafana dashboard: python -m scripts.dashboard > config/grafana/dashboards/habibot.json"""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    BigValueGraphMode,
    BigValueTextMode,
    LineInterpolation,
    VizOrientation,
)

Panel = bargauge.Panel | stat.Panel | timeseries.Panel
Queries = dict[str, str]  # by legend

SOURCE = model.DataSourceRef("prometheus", "${datasource}")
# Grafana's own escaping leaves double quotes as they are. In backticks, only a backtick can end the string.
CHOSEN = "strategy=~`${strategy:regex}`"
NAME = "{{strategy}}"
NO_REAL = "Paper only, or down"
ONLY_ONE = "Only for a strategy of one symbol"
GAIN = {None: "red", 0: "text", 0.005: "green"}


def filled(panel: Panel, title: str, about: str, queries: Queries, instant: bool) -> Panel:
    """In a query, `@` stands for the chosen strategies."""
    for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(letter).legend_format(legend).expr(query.replace("@", CHOSEN))
        panel.with_target(target.instant() if instant else target.range())
    return panel.title(title).description(about).datasource(SOURCE)


def thresholds(colours: dict[float | None, str]) -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(value, colour) for value, colour in colours.items()]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def tile(title: str, about: str, queries: Queries, colours: dict[float | None, str]) -> stat.Panel:
    """It shows the present only, so that a dead daemon's last figures do not pass for today's."""
    return (
        filled(stat.Panel(), title, about, queries, instant=True)
        .thresholds(thresholds(colours))
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .color_mode(BigValueColorMode.VALUE)
        .graph_mode(BigValueGraphMode.NONE)
        .text_mode(BigValueTextMode.VALUE_AND_NAME)
        .no_value("No data")
        .span(4)
        .height(6)
    )


def chart(title: str, about: str, queries: Queries, unit: str = "none") -> timeseries.Panel:
    return (
        filled(timeseries.Panel(), title, about, queries, instant=False)
        .legend(common.VizLegendOptions().show_legend(True))
        .line_interpolation(LineInterpolation.STEP_AFTER)
        .unit(unit)
        .span(8)
        .height(7)
    )


def bars(title: str, about: str, queries: Queries) -> bargauge.Panel:
    return (
        filled(bargauge.Panel(), title, about, queries, instant=True)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .orientation(VizOrientation.HORIZONTAL)
        .thresholds(thresholds({None: "red", 0: "green"}))
        .no_value("None")
        .decimals(0)
        .span(12)
        .height(12)
    )


def largest(query: str) -> str:
    """The ten that are farthest from 0, with their signs."""
    return f"(({query}) and topk(10, abs({query})))"


def words(*texts: str) -> list[model.ValueMapping]:
    """For the values 0, 1 and so on."""
    return [model.ValueMap({str(value): model.ValueMappingResult(text) for value, text in enumerate(texts)})]


def hourly(counter: str) -> str:
    return f"increase(habibot_{counter}_total{{@}}[1h])"


def glance() -> list[Panel]:
    def trading(account: str, about: str) -> stat.Panel:
        selector = f'habibot_not_trading{{@, account="{account}"}}'
        queries = {NAME: f"{selector} == 0", NAME + ": {{reason}}": f"{selector} == 1"}
        return tile(f"Trading? {account.title()}", about, queries, {None: "green", 1: "orange"}).mappings(
            words("Yes", "No")
        )

    relevance = "habibot_relevance_ratio{@}"
    lacks = 'habibot_not_trading{account="virtual", reason=~"warming_up|no_model"}'
    alive = {"{{instance}}": 'up{job="habibot"} + habibot_healthy or up{job="habibot"}'}
    return [
        tile("Alive?", "/health names the faults.", alive, {None: "red", 1: "orange", 2: "green"}).mappings(
            words("Down", "Unhealthy", "Yes")
        ),
        trading("virtual", "Whether the virtual account follows a model on fresh bars, or why not."),
        trading("real", "Whether real orders may go out, or why not. `not_live` is paper trading."),
        tile(
            "Making money? Virtual",
            "After costs, in each strategy's currency. It includes history and replays, and is no proof of an edge.",
            {NAME: "habibot_virtual_profit{@}"},
            GAIN,
        ).decimals(2),
        tile("Making money? Real", "After fees, with the open position.", {NAME: "habibot_real_profit{@}"}, GAIN)
        .decimals(2)
        .no_value(NO_REAL),
        tile(
            "Model still relevant?",
            "The least of age, drift and results. A strategy without a model shows 0.",
            {NAME: f"{relevance} unless ignoring (account, reason) {lacks} or 0 * {relevance}"},
            {None: "red", 0.2: "orange", 0.4: "green"},
        ).unit("percentunit"),
    ]


def virtual_account() -> list[Panel]:
    return [
        chart("Virtual equity", "Capital plus profit.", {NAME: "habibot_virtual_equity{@}"}),
        chart("Virtual drawdown", "How far profit lies under its best.", {NAME: "habibot_virtual_drawdown{@}"}),
        chart(
            "Volatility",
            "A year's deviation of profit over the last few months, as a share of the capital, and the sizer's target.",
            {NAME: "habibot_virtual_volatility_ratio{@}", NAME + ": target": "habibot_target_volatility_ratio{@}"},
            "percentunit",
        ),
        chart("Virtual position", "In lots; negative is short.", {NAME: "habibot_virtual_position_lots{@}"}).no_value(
            ONLY_ONE
        ),
        chart("Virtual trades", "Closed in the past hour.", {NAME: hourly("virtual_trades")}),
        chart(
            "Evidence gate",
            "The evidence of an edge, as a share of what opens the gate.",
            {NAME: "habibot_gate_evidence_ratio{@}", NAME + ": open": "habibot_gate_open{@}"},
            "percentunit",
        ),
    ]


def portfolio(account: str) -> list[Panel]:
    def of(name: str) -> str:
        return f'habibot_{name}{{@, account="{account}"}}'

    title, each = account.title(), NAME + ": {{symbol}}"
    exposures = {f"{NAME}: {kind}": of(f"{kind}_exposure") for kind in ("gross", "net", "target")}
    gaps = f"{of('symbol_target_value')} - {of('symbol_position_value')}"
    return [
        chart(
            f"{title} exposure",
            "The value of the positions, long plus short and long less short, and of the targets.",
            exposures,
        ),
        chart(f"{title} positions", "How many symbols are held.", {NAME: of("positions")}),
        chart(f"{title} gap to the targets", "The value that is still to be traded.", {NAME: of("target_gap")}),
        bars(
            f"{title} positions and targets",
            "The largest of a portfolio's, by value; negative is short.",
            {
                each: largest(of("symbol_position_value")),
                each + " target": f"{of('symbol_target_value')} and {largest(of('symbol_position_value'))}",
            },
        ),
        bars(
            f"{title} gaps", "The widest in a portfolio: a target less its position, by value.", {each: largest(gaps)}
        ),
    ]


def real_account() -> list[Panel]:
    def real(*names: str) -> Queries:
        return {f"{NAME}: {name}": f"habibot_real_{name}{{@}}" for name in names}

    whole = {"equity, {{currency}}": "habibot_real_equity", "margin, {{currency}}": "habibot_real_margin"}
    panels = [
        chart("Real equity", "The whole account by the venue, with deposits and others' trades.", whole),
        chart("Real profit", "After fees, with the open position.", real("profit", "drawdown")),
        chart("Real position", "In lots, for a strategy of one symbol.", {NAME: "habibot_real_position_lots{@}"}),
        chart(
            "Exposure", "The positions' value, with what entries under way may add.", {NAME: "habibot_real_exposure{@}"}
        ),
        chart("Costs", "So far. Slippage is what fills cost beyond the virtual ones.", real("fees", "slippage")),
        chart("Orders", "In the past hour.", {"{{outcome}}": f"sum by (outcome) ({hourly('orders')})"}),
    ]
    return [panel.no_value(NO_REAL) for panel in (*panels, *portfolio("real"))]


def feed() -> list[Panel]:
    decisions = "histogram_quantile({}, rate(habibot_decision_duration_seconds_bucket[1h]))"
    return [
        chart(
            "Symbols",
            "A portfolio's, by what holds them back. `stale` is a closed market; `overdue` is an open one.",
            {NAME + ": {{reason}}": "habibot_symbols{@} and max_over_time(habibot_symbols{@}[1h]) > 0"},
        )
        .no_value("No portfolio")
        .span(12),
        tile(
            "Symbols that need attention",
            "Up to ten for each reason; `habibot status --strategy` has them all.",
            {NAME + ": {{symbol}}, {{reason}}": "habibot_symbol_not_trading{@}"},
            {None: "green", 1: "orange"},
        )
        .text_mode(BigValueTextMode.NAME)
        .no_value("None")
        .span(12)
        .height(7),
        chart("Bar age", "Since the last close. It grows over a weekend.", {NAME: "habibot_bar_age_seconds{@}"}, "s"),
        chart("Bars", "In the past hour.", {NAME: hourly("bars"), NAME + ": gaps": hourly("gaps")}),
        chart(
            "Skipped messages",
            "In the past hour.",
            {"{{reason}}": f"sum by (reason) ({hourly('skipped_messages')})"},
        ).no_value("None"),
        chart(
            "Connections",
            "1 while connected.",
            {"feed": "habibot_feed_connected", NAME + ": venue": "habibot_venue_connected{@}"},
        ),
        chart(
            "Decision time",
            "To decide on a block of bars and commit it, over the past hour and all strategies.",
            {"median": decisions.format(0.5), "99th percentile": decisions.format(0.99)},
            "s",
        ),
        chart("Memory", "Without the trainer's.", {"daemon": 'process_resident_memory_bytes{job="habibot"}'}, "bytes"),
    ]


def trainings() -> list[Panel]:
    timed = "habibot_training_duration_seconds{@} * ignoring (device) group_right habibot_training_device_info"
    return [
        chart(
            "Relevance",
            "Its parts; the least one counts.",
            {NAME + ": {{part}}": "habibot_relevance_part_ratio{@}"},
            "percentunit",
        ),
        chart("Model age", "Since the last bar that it learned from.", {NAME: "habibot_model_age_seconds{@}"}, "s"),
        chart("Market changes", "Noticed in the past hour.", {NAME: hourly("market_changes")}),
        chart("Trainings", "In the past hour.", {NAME + ": {{outcome}}": hourly("trainings")}),
        chart("Training time", "Of the last training since the start.", {NAME + " on {{device}}": timed}, "s"),
        chart(
            "Diagnostics",
            "What the policy says of its last training.",
            {NAME + ": {{name}}": "habibot_training_diagnostic{@}"},
        ).no_value("None reported"),
    ]


def build() -> str:
    strategies = (
        dashboard.QueryVariable("strategy")
        .label("Strategy")
        .datasource(SOURCE)
        .query("label_values(habibot_virtual_equity, strategy)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(model.VariableOption(True, "All", "$__all"))
    )
    board = (
        dashboard.Dashboard("habibot")
        .uid("habibot")
        .timezone("utc")
        .time("now-7d", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
        .with_variable(strategies)
    )
    rows = {
        "At a glance": glance(),
        "Virtual account": virtual_account() + portfolio("virtual"),
        "Real account": real_account(),
        "Feed": feed(),
        "Trainings": trainings(),
    }
    for number, (title, panels) in enumerate(rows.items(), 1):
        board.with_row(dashboard.Row(title).id(100 * number))
        for identity, panel in enumerate(panels, 100 * number + 1):
            board.with_panel(panel.id(identity))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


if __name__ == "__main__":
    print(build(), end="")
