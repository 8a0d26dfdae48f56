# docs/monitoring.md explains them.

groups:
  - name: habibot
    rules:
      # A series for each strategy, but for those whose bars have stopped without being overdue: their market is closed.
      - record: strategy:habibot_market_open:bool
        expr: >-
          habibot_bars_overdue == 1
          or (habibot_bars_overdue + 1 unless ignoring (account, reason) habibot_not_trading{account="virtual", reason=~"stale|ended"})

      - alert: HabibotDown
        expr: up{job="habibot"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer; see `journalctl -u habibot`

      - alert: HabibotRestarting
        expr: changes(process_start_time_seconds{job="habibot"}[30m]) > 3
        labels: {severity: critical}
        annotations:
          summary: The daemon keeps restarting; see `journalctl -u habibot`

      # The causes that are left out have their own rules.
      - alert: HabibotUnhealthy
        expr: >-
          habibot_healthy == 0 unless on (job, instance)
          (habibot_feed_connected == 0 or habibot_venue_connected == 0 or habibot_bars_overdue == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon has stalled, or has not reached the venue since it started; /health says which

      - alert: HabibotFeedDisconnected
        expr: habibot_feed_connected == 0 and on (job, instance) strategy:habibot_market_open:bool
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The source of bars is not connected

      - alert: HabibotVenueDisconnected
        expr: habibot_venue_connected == 0 and strategy:habibot_market_open:bool
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.strategy }}: the venue does not answer"

      - alert: HabibotBarsOverdue
        expr: habibot_bars_overdue == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.strategy }}: bars have stopped in an open market"

      # One alert for each strategy, however many of its symbols it is about.
      - alert: HabibotSymbolsOverdue
        expr: >-
          sum without (reason) (habibot_symbols{reason="overdue"}) > 0 unless habibot_bars_overdue == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.strategy }}: bars have stopped for {{ $value }} of its symbols:
            {{- range printf "habibot_symbol_not_trading{strategy=%q, reason='overdue'}" $labels.strategy | query | sortByLabel "symbol" }}
            {{ .Labels.symbol }}{{ end }}

      - alert: HabibotSymbolsBarred
        expr: >-
          sum without (reason) (habibot_symbols{reason=~"locked|remainder|foreign"}) > 0 unless ignoring (account, reason)
          habibot_not_trading{account="real", reason=~"locked|remainder|foreign"} == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.strategy }}: real trading has stopped in {{ $value }} of its symbols:
            {{- range printf "habibot_symbol_not_trading{strategy=%q, reason=~'locked|remainder|foreign'}" $labels.strategy | query | sortByLabel "symbol" }}
            {{ .Labels.symbol }} ({{ .Labels.reason }}){{ end }}

      - alert: HabibotVolatilityHigh
        expr: habibot_virtual_volatility_ratio > 2 * habibot_target_volatility_ratio
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.strategy }}: its volatility is {{ $value | humanizePercentage }}, over twice its target"

      - alert: HabibotTradingBarred
        expr: habibot_not_trading{account="real", reason=~"locked|halted|remainder|foreign"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.strategy }}: real trading has stopped ({{ $labels.reason }}); `habibot status` says why"

      - alert: HabibotStrategyFailed
        expr: habibot_not_trading{account="virtual", reason="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.strategy }}: it has failed and is stopped; `habibot status` says why"

      - alert: HabibotOrderLost
        expr: increase(habibot_orders_total{outcome="lost"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.strategy }}: an order's fate is unknown; look for it at the venue"

      - alert: HabibotRetrainingOverdue
        expr: habibot_retraining_overdue == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.strategy }}: two trainings were due and no new model came"

      - alert: HabibotNoModel
        expr: habibot_not_trading{account="virtual", reason="no_model"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.strategy }}: there is no model to trade with; `habibot status` says why"

      - alert: HabibotReloadFailed
        expr: habibot_config_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The daemon does not run the config that is in its file

      - alert: HabibotAlertsFailing
        expr: >-
          increase(habibot_alerts_total{outcome="failed"}[15m]) > 0
          unless ignoring (outcome) increase(habibot_alerts_total{outcome="sent"}[15m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No alert service takes the daemon's own alerts; try `habibot check --alert`
