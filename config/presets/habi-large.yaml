# Habi with its published inputs and sizes. It wants a GPU.
policy:
  kind: habi
  features: [candle, volume, rsi, cci, atr, macd, {kind: time, cycles: [year, month, week, day], waves: [sin]}]
  bars: 24
  width: 256
  latent: 256
  candidates: 64
  discount: 0.5
  offline: {rate: 0.0003, steps: 3000, batch: 256, beta: 0.001, kl_target: 5.04, sparsity: 0, encoding: plain}
