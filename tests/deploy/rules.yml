# For `promtool test rules`. Each case asks for all that fires, so that one fault raises one alert.
rule_files: [../../config/prometheus/habibot.rules.yml]
evaluation_interval: 1m

tests:
  - name: a weekend raises nothing, even with the venue closed for maintenance
    interval: 2m
    input_series:
      - {series: 'up{job="habibot"}', values: 1x1500}
      - {series: 'habibot_healthy{job="habibot"}', values: 1x600 0x120 1x778}
      - {series: 'habibot_feed_connected{job="habibot"}', values: 1x600 0x120 1x778}
      - {series: 'habibot_venue_connected{job="habibot", strategy="euro"}', values: 1x600 0x120 1x778}
      - {series: 'habibot_bars_overdue{job="habibot", strategy="euro"}', values: 0x1500}
      - {series: 'habibot_bar_age_seconds{job="habibot", strategy="euro"}', values: 0+120x1500}
      - {series: 'habibot_retraining_overdue{job="habibot", strategy="euro"}', values: 0x1500}
      - {series: 'habibot_not_trading{job="habibot", strategy="euro", account="virtual", reason="stale"}', values: _x15 1x1485}
      - {series: 'habibot_not_trading{job="habibot", strategy="euro", account="real", reason="stale"}', values: _x15 1x1485}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[3d])", eval_time: 50h, exp_samples: []}

  - name: a restart passes, and an outage does not
    interval: 1m
    input_series:
      - {series: 'up{job="habibot"}', values: 1 0 1 1 0x10}
      - {series: 'up{job="other"}', values: 0x15}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 5m, exp_samples: []}
      - expr: &firing count by (alertname, strategy) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="HabibotDown"}', value: 1}]

  - name: a daemon that keeps restarting is never down for long
    interval: 1m
    input_series:
      - {series: 'up{job="habibot"}', values: 1 0 1 0 1 0 1 0 1}
      - {series: 'process_start_time_seconds{job="habibot"}', values: 0 stale 120 stale 240 stale 360 stale 480}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="HabibotRestarting"}', value: 1}]}

  - name: a first start that compiles raises nothing, and a stall does
    interval: 1m
    input_series:
      - {series: 'habibot_healthy{job="habibot"}', values: 0x9 1x4 0x5}
      - {series: 'habibot_feed_connected{job="habibot"}', values: 0x9 1x10}
      - {series: 'habibot_bars_overdue{job="habibot", strategy="euro"}', values: _x10 0x10}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[1h])", eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 17m, exp_samples: [{labels: '{alertname="HabibotUnhealthy"}', value: 1}]}

  - name: the feed and the venue are lost in an open market, and then bars are overdue
    interval: 1m
    input_series:
      - {series: 'habibot_healthy{job="habibot"}', values: 0x40}
      - {series: 'habibot_feed_connected{job="habibot"}', values: 0x40}
      - {series: 'habibot_venue_connected{job="habibot", strategy="euro"}', values: 0x40}
      - {series: 'habibot_bars_overdue{job="habibot", strategy="euro"}', values: 0x29 1x10}
      - {series: 'habibot_not_trading{job="habibot", strategy="euro", account="virtual", reason="stale"}', values: _x30 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - &feed {labels: '{alertname="HabibotFeedDisconnected"}', value: 1}
          - &venue {labels: '{alertname="HabibotVenueDisconnected", strategy="euro"}', value: 1}
      - expr: *firing
        eval_time: 32m
        exp_samples: [*feed, *venue, {labels: '{alertname="HabibotBarsOverdue", strategy="euro"}', value: 1}]

  - name: a lock or a halt needs someone, unlike a pause or a shut gate
    interval: 1m
    input_series:
      - {series: 'habibot_not_trading{strategy="a", account="real", reason="locked"}', values: "1"}
      - {series: 'habibot_not_trading{strategy="b", account="real", reason="halted"}', values: "1"}
      - {series: 'habibot_not_trading{strategy="c", account="real", reason="paused"}', values: "1"}
      - {series: 'habibot_not_trading{strategy="d", account="real", reason="gate"}', values: "1"}
      - {series: 'habibot_not_trading{strategy="e", account="real", reason="not_live"}', values: "1"}
    alert_rule_test:
      - alertname: HabibotTradingBarred
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, strategy: a, account: real, reason: locked}
            exp_annotations: {summary: "a: real trading has stopped (locked); `habibot status` says why"}
          - exp_labels: {severity: critical, strategy: b, account: real, reason: halted}
            exp_annotations: {summary: "b: real trading has stopped (halted); `habibot status` says why"}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 0m
        exp_samples: [{labels: '{alertname="HabibotTradingBarred"}', value: 2}]

  - name: stale symbols of a basket raise one alert that names them, and none of their own when the feed is dead
    interval: 1m
    input_series:
      - {series: 'habibot_bars_overdue{strategy="a \"b\""}', values: 0x19 1x5}
      - {series: 'habibot_symbols{strategy="a \"b\"", reason="overdue"}', values: 2x19 200x5}
      - {series: 'habibot_symbols{strategy="a \"b\"", reason="stale"}', values: 50x25}
      - {series: 'habibot_symbol_not_trading{strategy="a \"b\"", reason="overdue", symbol="SOL"}', values: 1x25}
      - {series: 'habibot_symbol_not_trading{strategy="a \"b\"", reason="overdue", symbol="ETH"}', values: 1x25}
      - {series: 'habibot_symbol_not_trading{strategy="other", reason="overdue", symbol="BTC"}', values: 1x25}
      - {series: 'habibot_symbols{strategy="shut", reason="overdue"}', values: 0x25}
      - {series: 'habibot_symbols{strategy="shut", reason="stale"}', values: 200x25}
    alert_rule_test:
      - alertname: HabibotSymbolsOverdue
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, strategy: a "b"}
            exp_annotations: {summary: 'a "b": bars have stopped for 2 of its symbols: ETH SOL'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="HabibotSymbolsOverdue", strategy="a \"b\""}', value: 1}]}
      - {expr: *firing, eval_time: 22m, exp_samples: [{labels: '{alertname="HabibotBarsOverdue", strategy="a \"b\""}', value: 1}]}

  - name: locked symbols of a basket raise one alert, also when all are locked
    interval: 1m
    input_series:
      - {series: 'habibot_symbols{strategy="a", reason="locked"}', values: 1 9}
      - {series: 'habibot_symbols{strategy="a", reason="foreign"}', values: 1 0}
      - {series: 'habibot_symbols{strategy="a", reason="waiting"}', values: 7 0}
      - {series: 'habibot_symbol_not_trading{strategy="a", reason="locked", symbol="SOL"}', values: 1 1}
      - {series: 'habibot_symbol_not_trading{strategy="a", reason="foreign", symbol="ETH"}', values: 1 stale}
      - {series: 'habibot_not_trading{strategy="a", account="real", reason="locked"}', values: _ 1}
    alert_rule_test:
      - alertname: HabibotSymbolsBarred
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, strategy: a}
            exp_annotations: {summary: "a: real trading has stopped in 2 of its symbols: ETH (foreign) SOL (locked)"}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m, exp_samples: [{labels: '{alertname="HabibotSymbolsBarred", strategy="a"}', value: 1}]}
      - {expr: *firing, eval_time: 1m, exp_samples: [{labels: '{alertname="HabibotTradingBarred", strategy="a"}', value: 1}]}

  - name: a volatility far over its target, but not one that has no target
    interval: 1m
    input_series:
      - {series: 'habibot_virtual_volatility_ratio{strategy="a"}', values: 0.19x9 0.21x70}
      - {series: 'habibot_target_volatility_ratio{strategy="a"}', values: 0.1x80}
      - {series: 'habibot_virtual_volatility_ratio{strategy="unsized"}', values: 0.9x80}
    promql_expr_test:
      - {expr: *firing, eval_time: 69m, exp_samples: []}
      - {expr: *firing, eval_time: 70m, exp_samples: [{labels: '{alertname="HabibotVolatilityHigh", strategy="a"}', value: 1}]}

  - name: a strategy that has failed
    interval: 1m
    input_series:
      - {series: 'habibot_not_trading{strategy="euro", account="virtual", reason="failed"}', values: "1"}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m, exp_samples: [{labels: '{alertname="HabibotStrategyFailed", strategy="euro"}', value: 1}]}

  - name: a lost order
    interval: 1m
    input_series:
      - {series: 'habibot_orders_total{strategy="euro", outcome="rejected"}', values: 0+1x70}
      - {series: 'habibot_orders_total{strategy="euro", outcome="lost"}', values: 0x4 1x65}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="HabibotOrderLost", strategy="euro"}', value: 1}]}
      - {expr: *firing, eval_time: 70m, exp_samples: []}

  - name: trainings fail until the model expires, while another strategy warms up
    interval: 1m
    input_series:
      - {series: 'habibot_retraining_overdue{strategy="euro"}', values: 1x70}
      - {series: 'habibot_not_trading{strategy="euro", account="virtual", reason="no_model"}', values: _x10 1x60}
      - {series: 'habibot_not_trading{strategy="euro", account="real", reason="no_model"}', values: _x10 1x60}
      - {series: 'habibot_not_trading{strategy="new", account="virtual", reason="warming_up"}', values: 1x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 69m
        exp_samples: [&overdue {labels: '{alertname="HabibotRetrainingOverdue", strategy="euro"}', value: 1}]
      - expr: *firing
        eval_time: 70m
        exp_samples: [*overdue, {labels: '{alertname="HabibotNoModel", strategy="euro"}', value: 1}]

  - name: a bad config that is not soon corrected
    interval: 1m
    input_series:
      - {series: habibot_config_last_reload_successful, values: 1 0x3 1 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="HabibotReloadFailed"}', value: 1}]}

  - name: an alert that gets through on its second try, and then ones that never do
    interval: 1m
    input_series:
      - {series: 'habibot_alerts_total{outcome="failed"}', values: 0 1x28 2+1x15}
      - {series: 'habibot_alerts_total{outcome="sent"}', values: 0 0 1x43}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 39m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="HabibotAlertsFailing"}', value: 1}]}
