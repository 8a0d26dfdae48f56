# Andrey Dik's published settings. It has no stop, and its fitness rewards frequent trading more than profit.
lots: 0.01
hours: {start: "03:00", end: "12:00", timezone: broker}
training: {window: 10000, every: 12h, trial: 0}
relevance: {enabled: false}
policy:
  kind: mlp
  method: search
  hidden: [1, 1]
  features: [shape, stochastic, rsi]
  bars: 3
  threshold: 0.5
  stop_atr: null
  search:
    optimiser: cla
    objective: published
    published_cost: 0.00003
    population: 50
    evaluations: 5000
    weight_limit: 5
    weight_step: 0.01
