# For `promtool test rules`. In each case, instance "a" has the trouble and "b" has not.
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [pgdyno-recording, pgdyno-alerts]
tests:
  - name: transactions
    interval: 1m
    input_series:
      - {series: 'pgdyno_transactions_total{database="d",outcome="commit"}', values: 0+180x10}
      - {series: 'pgdyno_transactions_total{database="d",outcome="rollback"}', values: 0+60x10}
      - {series: 'pgdyno_transactions_total{database="idle",outcome="rollback"}', values: 0+0x10}
      - {series: 'pgdyno_transaction_duration_seconds_bucket{database="d",le="1"}', values: 0+240x10}
      - {series: 'pgdyno_transaction_duration_seconds_bucket{database="d",le="+Inf"}', values: 0+240x10}
      - {series: 'pgdyno_transaction_duration_seconds_bucket{database="idle",le="1"}', values: 0+0x10}
      - {series: 'pgdyno_transaction_duration_seconds_bucket{database="idle",le="+Inf"}', values: 0+0x10}
    promql_expr_test:
      - expr: '{__name__=~"database:.*"}'
        eval_time: 10m
        exp_samples:
          - {labels: 'database:pgdyno_transactions:rate5m{database="d"}', value: 4}
          - {labels: 'database:pgdyno_transactions:rate5m{database="idle"}', value: 0}
          - {labels: 'database:pgdyno_rollbacks_per_transaction:ratio_rate5m{database="d"}', value: 0.25}
          - {labels: 'database:pgdyno_transaction_duration_seconds:p50_5m{database="d"}', value: 0.5}
          - {labels: 'database:pgdyno_transaction_duration_seconds:p99_5m{database="d"}', value: 0.99}

  - name: a proxy that is down, and a generator that has ended
    interval: 1m
    input_series:
      - {series: 'up{job="j",instance="a"}', values: 1 1 0+0x20}
      - {series: 'up{job="j",instance="b"}', values: 1 1 0+0x20}
      - {series: 'pgdyno_build_info{job="j",instance="a",source="proxy"}', values: 1 1 stale}
      - {series: 'pgdyno_build_info{job="j",instance="b",source="bench"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: PgdynoProxyDown, eval_time: 2m, exp_alerts: []}
      - alertname: PgdynoProxyDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, instance: a}
            exp_annotations:
              summary: The proxy at a does not answer, so its clients may have no database.

  - name: refusals that go on, and a single one
    interval: 1m
    input_series:
      - {series: 'pgdyno_refused_connections_total{instance="a",reason="upstream"}', values: 0+5x10}
      - {series: 'pgdyno_refused_connections_total{instance="b",reason="upstream"}', values: 0 0 0 0 1+0x6}
      - {series: 'pgdyno_refused_connections_total{instance="b",reason="startup_packet"}', values: 0+5x10}
    alert_rule_test:
      - alertname: PgdynoRefusingConnections
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, reason: upstream}
            exp_annotations:
              summary: The proxy at a keeps refusing clients (upstream).

  - name: errors
    interval: 1m
    input_series:
      - {series: 'pgdyno_statement_duration_seconds_count{instance="a",source="proxy",database="d",statement_id="1"}', values: 0+600x20}
      - {series: 'pgdyno_statement_errors_total{instance="a",source="proxy",database="d",statement_id="1",sqlstate="40001"}', values: 0+60x20}
      - {series: 'pgdyno_statement_duration_seconds_count{instance="b",source="proxy",database="d",statement_id="1"}', values: 0+2x20}
      - {series: 'pgdyno_statement_errors_total{instance="b",source="proxy",database="d",statement_id="1",sqlstate="40001"}', values: 0+1x20}
    alert_rule_test:
      - alertname: PgdynoStatementErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, source: proxy, database: d}
            exp_annotations:
              summary: 10% of the statements in d fail.

  - name: a statement that slows down, and one that was always slow
    interval: 1m
    input_series:
      - {series: 'pgdyno_statement_duration_seconds_count{source="proxy",statement_id="a"}', values: 0+600x80}
      - {series: 'pgdyno_statement_duration_seconds_bucket{source="proxy",statement_id="a",le="0.01"}', values: 0+600x59 35400+0x20}
      - {series: 'pgdyno_statement_duration_seconds_bucket{source="proxy",statement_id="a",le="1"}', values: 0+600x80}
      - {series: 'pgdyno_statement_duration_seconds_bucket{source="proxy",statement_id="a",le="+Inf"}', values: 0+600x80}
      - {series: 'pgdyno_statement_duration_seconds_count{source="proxy",statement_id="b"}', values: 0+600x80}
      - {series: 'pgdyno_statement_duration_seconds_bucket{source="proxy",statement_id="b",le="1"}', values: 0+600x80}
      - {series: 'pgdyno_statement_duration_seconds_bucket{source="proxy",statement_id="b",le="+Inf"}', values: 0+600x80}
    alert_rule_test:
      - {alertname: PgdynoStatementSlower, eval_time: 65m, exp_alerts: []}
      - alertname: PgdynoStatementSlower
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning, source: proxy, statement_id: a}
            exp_annotations:
              summary: The p99 of statement a is over three times its usual.

  - name: long waits, caps and lost track
    interval: 1m
    input_series:
      - {series: 'pgdyno_statement_running_seconds{source="proxy",statement_id="a"}', values: 0+60x20}
      - {series: 'pgdyno_statement_running_seconds{source="proxy",statement_id="b"}', values: 2+0x20}
      - {series: 'pgdyno_connection_idle_in_transaction_seconds{source="proxy",connection="7"}', values: 0+60x20}
      - {series: 'pgdyno_connection_idle_in_transaction_seconds{source="proxy",connection="8"}', values: 2+0x20}
      - {series: 'pgdyno_limit_hits_total{instance="a",source="proxy",limit="portals"}', values: 0+1x20}
      - {series: 'pgdyno_limit_hits_total{instance="b",source="proxy",limit="portals"}', values: 0 9+0x19}
      - {series: 'pgdyno_connections{instance="a",state="untracked"}', values: 2+0x20}
      - {series: 'pgdyno_connections{instance="b",state="untracked"}', values: 0+0x20}
    alert_rule_test:
      - alertname: PgdynoStatementRunningLong
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, source: proxy, statement_id: a}
            exp_annotations:
              summary: Statement a has been running for 20m 0s.
      - alertname: PgdynoIdleInTransaction
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, source: proxy, connection: "7"}
            exp_annotations:
              summary: Connection 7 has idled in a transaction for 6m 0s.
      - alertname: PgdynoCapReached
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, source: proxy, limit: portals}
            exp_annotations:
              summary: The proxy at a is at its cap of portals, so some figures lack detail.
      - alertname: PgdynoConnectionsUntimed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, state: untracked}
            exp_annotations:
              summary: The proxy at a relays 2 connections without timing them.
