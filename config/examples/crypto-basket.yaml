# A basket of perpetuals, from download to paper trading. It needs no account and no key, and sends no order.
# Install the extra `ccxt`, and in this file's folder run:
#   habibot download -c crypto-basket.yaml        # daily bars, funding and the exchange's terms, into bars/
#   habibot backtest bars -c crypto-basket.yaml
#   habibot run -c crypto-basket.yaml             # then, in another terminal: habibot status -c crypto-basket.yaml
#
# Bybit does not serve some countries, among them the United States, and `download` then says so.
# Set `exchange` to one that serves yours. On okx the symbols stay as they are; on krakenfutures write BTC/USD:USD.
# If you change it after a download, remove bars/ first.
state_dir: state-basket

broker:
  kind: ccxt
  exchange: bybit
  # host: api.bybit.kz            # if your account is on a regional site

strategies:
  perpetuals:
    # Coins that are large today. Those that died are missing, which flatters a backtest.
    symbols:
      - BTC/USDT:USDT
      - ETH/USDT:USDT
      - SOL/USDT:USDT
      - XRP/USDT:USDT
      - BNB/USDT:USDT
      - DOGE/USDT:USDT
      - ADA/USDT:USDT
      - AVAX/USDT:USDT
      - LINK/USDT:USDT
      - DOT/USDT:USDT
      - LTC/USDT:USDT
      - BCH/USDT:USDT
      - TRX/USDT:USDT
      - UNI/USDT:USDT
      - AAVE/USDT:USDT
      - ATOM/USDT:USDT
      - NEAR/USDT:USDT
      - ETC/USDT:USDT
      - XLM/USDT:USDT
      - FIL/USDT:USDT
    timeframe: 1d
    history: bars/
    sizing: {volatility: 10%}     # yearly
    # policy: trend               # fixed rules, in place of the learned model
