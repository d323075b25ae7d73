rule_files: [rules.yml]

tests:
  - name: a consumer group with lag stops committing
    interval: 1m
    input_series:
      - { series: rssentry_lag_offsets, values: 50x20 }
      - { series: rssentry_commits_total, values: 0+600x10 6000x10 }
    alert_rule_test:
      - { alertname: RssentryStuck, eval_time: 9m, exp_alerts: [] }
      - alertname: RssentryStuck
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The consumer group has lag but commits nothing. Check /readyz for the reason.

  - name: many late records, and a few rejected ones
    interval: 1m
    input_series:
      - { series: rssentry_records_read_total, values: 0+1000x20 }
      - { series: 'rssentry_records_total{outcome="late"}', values: 0+100x20 }
      - { series: 'rssentry_records_total{outcome="rejected"}', values: 0+10x20 }
    alert_rule_test:
      - alertname: RssentryLosingRecords
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, outcome: late }
            exp_annotations:
              summary: Over 5% of records are late. Check the senders and their clocks.
