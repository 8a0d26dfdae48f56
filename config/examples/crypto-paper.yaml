# Paper trading on Bybit's live bars. It needs no account and no key, and sends no order.
#   pip install ".[ccxt]"
#   habibot run -c config/examples/crypto-paper.yaml
state_dir: state

broker:
  kind: ccxt
  exchange: bybit                 # not in the United States: choose one that serves you (docs/crypto.md)

strategies:
  bitcoin:
    symbol: BTC/USDT:USDT         # the perpetual
    timeframe: 15m
