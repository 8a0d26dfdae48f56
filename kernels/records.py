"""The records that pass between policies, the fill kernel and the engine."""

import numpy as np

REASONS = ("signal", "stop", "take", "hours", "end")
SIGNAL, STOP, TAKE, HOURS, END = range(len(REASONS))

TARGET = np.dtype([("keep", "?"), ("lots", "f8"), ("stop", "f8"), ("take", "f8")], align=True)
"""Keep the position, or hold signed `lots`. Stop and take-profit are distances in price; 0 means none."""

POSITION = np.dtype(
    [("lots", "f8"), ("time", "i8"), *((name, "f8") for name in ("price", "nights", "stop", "take", "swap", "funding"))]
)
"""Signed lots, the entry's time and mean price, the rollover count up to which swap is charged, the stop and
take-profit levels (0 for none), and the swap and funding that a unit has paid, in price."""

CUTS = np.dtype([(name, "f8") for name in ("lots", "largest", "open_price", "close_price", "profit")])
"""What an open trade has closed so far: the lots, the most that it held, their mean prices, and their profit."""

COSTS = "spread", "slippage", "commission", "swap", "funding"
FILL = np.dtype(
    [
        ("time", "i8"),
        ("lots", "f8"),
        ("price", "f8"),
        ("reason", "i8"),
        ("long", "?"),
        *((name, "f8") for name in ("profit", *COSTS)),
    ],
    align=True,
)
"""Signed lots at a price, and whether they belong to a long position. The rest is money: a fill that reduces has the
profit of its lots after all their costs, and their swap and funding. A purchase has the spread."""

TRADE = np.dtype(
    [
        ("open_time", "i8"),
        ("close_time", "i8"),
        ("lots", "f8"),
        ("open_price", "f8"),
        ("close_price", "f8"),
        ("profit", "f8"),
        ("reason", "i8"),
    ]
)
"""A position from flat to flat, with the most lots that it held and its mean prices."""

BETS = 0.2 / 2.0 ** np.arange(8)
"""The shares of its wealth that the evidence gate bets on a bar. The small ones suit edges of a real size."""

GATE = np.dtype(
    [
        ("open", "?"),
        ("e_values", "f8", len(BETS)),
        *((name, "i8") for name in ("bets", "count")),
        *((name, "f8") for name in ("threshold", "evidence", "reserve", "lowest")),
        *((name, "f8") for name in ("total", "squares", "edge", "variance", "cusum")),
    ],
    align=True,
)


WEEKS, FRESH_WEEKS = 200, 4  # behind the correlations, and between two estimates of them
KEPT_WEEKS = WEEKS + FRESH_WEEKS

SIZED_PORTFOLIO = np.dtype(
    [
        *((name, "i8") for name in ("time", "rounds", "sized")),  # the last round's time, and those with a position
        ("pace", "f8"),  # seconds to a round
        *((name, "f8") for name in ("risk", "level")),  # of the weights: now, and of late
        *((name, "f8") for name in ("gain", "surprise")),  # theirs this round, and its usual excess variance
    ]
)

SIZED_SYMBOL = np.dtype(
    [
        *((name, "i8") for name in ("time", "bars", "sized")),
        *((name, "f8") for name in ("close", "pace", "variance", "slow", "week")),  # see kernels/risk.py
        *((name, "f8") for name in ("value", "lot_risk")),  # a lot's, in money; the risk is a year's deviation
        *((name, "f8") for name in ("weight", "usual", "lots")),  # `usual` is the mean size of its ideal risk
    ]
)
