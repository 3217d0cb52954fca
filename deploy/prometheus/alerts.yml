# Alerts for a proxy that stays. They need recording.yml, and their thresholds are a start, to be changed.
groups:
  - name: pgdyno-alerts
    rules:
      - alert: PgdynoProxyDown
        expr: up == 0 and on (job, instance) last_over_time(pgdyno_build_info{source="proxy"}[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The proxy at {{ $labels.instance }} does not answer, so its clients may have no database.
      - alert: PgdynoRefusingConnections
        expr: rate(pgdyno_refused_connections_total{reason=~"upstream|too_many_connections"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The proxy at {{ $labels.instance }} keeps refusing clients ({{ $labels.reason }}).
      - alert: PgdynoStatementErrors
        expr: >
          sum without (statement_id, sqlstate) (rate(pgdyno_statement_errors_total{source="proxy"}[5m]))
          / (sum without (statement_id) (statement:pgdyno_statement_calls:rate5m) > 1) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the statements in {{ $labels.database }} fail."
      - alert: PgdynoStatementSlower
        expr: >
          statement:pgdyno_statement_duration_seconds:p99_5m{source="proxy"} > 0.01
          > 3 * quantile_over_time(0.5, statement:pgdyno_statement_duration_seconds:p99_5m[6h] offset 30m)
          and statement:pgdyno_statement_calls:rate5m > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 of statement {{ $labels.statement_id }} is over three times its usual.
      - alert: PgdynoStatementRunningLong
        expr: pgdyno_statement_running_seconds{source="proxy"} > 900
        labels: {severity: warning}
        annotations:
          summary: Statement {{ $labels.statement_id }} has been running for {{ $value | humanizeDuration }}.
      - alert: PgdynoIdleInTransaction
        expr: pgdyno_connection_idle_in_transaction_seconds{source="proxy"} > 300
        labels: {severity: warning}
        annotations:
          summary: Connection {{ $labels.connection }} has idled in a transaction for {{ $value | humanizeDuration }}.
      - alert: PgdynoCapReached
        expr: increase(pgdyno_limit_hits_total{source="proxy"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: The proxy at {{ $labels.instance }} is at its cap of {{ $labels.limit }}, so some figures lack detail.
      - alert: PgdynoConnectionsUntimed
        expr: pgdyno_connections{state="untracked"} > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: The proxy at {{ $labels.instance }} relays {{ $value }} connections without timing them.
