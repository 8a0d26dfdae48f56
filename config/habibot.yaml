# Paths are relative to this file. Commented keys show their defaults or an example; `habibot check` tests the result.
state_dir: state                  # the journal and the models

# broker:                         # for real orders, and for bars once the `feed` section is removed
#   kind: oanda                   # or ccxt, or mt5; secrets never go in this file
#   account: 101-004-1234567-001

feed:
  kind: mqtt
  url: mqtt://127.0.0.1:1883      # mqtts:// for TLS
  # username: habibot             # the password comes from HABIBOT_FEED_PASSWORD
  # ca_file: ca.pem               # for a broker whose certificate the system does not trust

metrics:
  listen: 127.0.0.1:9464          # Prometheus scrapes /metrics here

strategies:
  euro:                           # its bars arrive on habibot/bars/EURUSD/15m
    symbol: EURUSD
    timeframe: 15m
    # history: EURUSD_M15.csv     # earlier bars; without them it waits for a whole window to arrive
    # timezone: broker            # of times in bar files that name none; the default is UTC
    # file: {resample: 15m}       # what else the file cannot state
    # lots: 0.1                   # the default is a position worth the virtual capital
    # hours: {start: "08:00", end: "17:00", timezone: Europe/London}
    # costs: {commission: 0.0035%, slippage: 0}
    # live: true                  # real orders, once the evidence gate is open; it needs a `broker`
    # risk: {max_trade_loss: 2%, max_daily_loss: 3%, max_drawdown: 15%}
    policy:
      kind: mlp                   # or habi
      # stop_atr: 10              # the protective stop's distance, in average true ranges
    training:
      window: 10000               # bars to learn from
      every: 12h
      # device: auto              # or cpu, or cuda

  # basket:                       # a portfolio: one account and one model for all its symbols
  #   symbols: [BTCUSDT, ETHUSDT, SOLUSDT]
  #   timeframe: 1d
  #   history: bars/              # a file for each symbol, and their terms in instruments.csv
  #   sizing: {volatility: 10%}   # yearly
