"""python -m benchmarks.peers.backtesting_py BARS SIGNALS: follows signed sizes, where 0 keeps the position."""

import json
import sys
import time

import numpy as np
import pandas as pd
from backtesting import Backtest, Strategy

bars = pd.read_csv(sys.argv[1], index_col="time", parse_dates=True).rename(columns=str.title)
signals = np.load(sys.argv[2]).tolist()


class Follow(Strategy):
    def init(self) -> None:
        self.held = 0.0

    def next(self) -> None:
        size = signals[len(self.data) - 1]
        if size and size != self.held:
            self.held = size
            (self.buy if size > 0 else self.sell)(size=int(abs(size)))


start = time.perf_counter()
result = Backtest(bars, Follow, cash=10**6, exclusive_orders=True, finalize_trades=True).run()
print(json.dumps({"seconds": time.perf_counter() - start, "profits": result["_trades"]["PnL"].tolist()}))
