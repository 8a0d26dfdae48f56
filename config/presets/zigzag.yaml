# Dmitriy Gizlyk's set-up: 40 bars of RSI and MACD, fitted to the direction and distance of the next ZigZag pivot.
policy:
  kind: mlp
  method: fit
  hidden: [40]
  bars: 40
  features:
    - {kind: rsi, period: 12}
    - {kind: macd, fast: 12, slow: 48, signal: 12, lines: [main, signal, gap], unit: price}
  threshold: 0.5
  fit:
    labels: {kind: zigzag, depth: 48, deviation: 1, backstep: 47}
    encoding: plain
    linear: false
    cautious: false
    members: 1
    rate: 0.003
    steps: 2000
    sparsity: 0
training: {window: 10000}
