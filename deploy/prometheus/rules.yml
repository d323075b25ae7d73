groups:
  - name: rssentry
    rules:
      - alert: RssentryDown
        expr: up{job="rssentry"} == 0 or absent(up{job="rssentry"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: An instance does not respond. Read its log, and run `rssentry check`.

      - alert: RssentryStuck
        expr: max(rssentry_lag_offsets) > 0 and sum(rate(rssentry_commits_total[2m])) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The consumer group has lag but commits nothing. Check /readyz for the reason.

      - alert: RssentryReconnecting
        expr: increase(rssentry_reconnects_total[10m]) > 3
        labels: { severity: critical }
        annotations:
          summary: A worker keeps restarting. The log has the Kafka error.

      - alert: RssentryEnginePanic
        expr: increase(rssentry_engine_panics_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: An internal error has restarted an engine. The log names the quarantined phone.

      - alert: RssentryConsumerFailing
        expr: increase(rssentry_consumer_errors_total[10m]) > 3
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.consumer }} consumer keeps failing or stalling. The log has the cause.

      - alert: RssentryStorageFailing
        expr: rssentry_storage_failing > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The service cannot write {{ $labels.file }}. The log has the cause.

      - alert: RssentrySlow
        expr: histogram_quantile(0.99, sum by (le) (rate(rssentry_latency_seconds_bucket[5m]))) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The p99 position latency exceeds 5 s. Add workers or instances.

      - alert: RssentryLosingRecords
        expr: >
          sum by (outcome) (rate(rssentry_records_total{outcome=~"late|rejected"}[5m]))
          > 0.05 * scalar(sum(rate(rssentry_records_read_total[5m])))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of records are {{ $labels.outcome }}. Check the senders and their clocks.

      - alert: RssentryPhoneLimit
        expr: >
          rate(rssentry_evicted_phones_total[5m]) > 0
          or rate(rssentry_rejected_total{code="too_many_phones"}[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The instance has reached max_phones. Check for a flood of IDs, or raise the limit.

      - alert: RssentrySkewedClocks
        expr: max(rssentry_skewed_aps) > 0
        for: 30m
        labels: { severity: info }
        annotations:
          summary: Some APs have clock skew, which is being corrected. Check their NTP settings.

      - alert: RssentryModelRefused
        expr: increase(rssentry_models_refused_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A model reload failed. The previous model is still in use, but a restart would fail.

      - alert: RssentrySinkFailing
        expr: rssentry_sink_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The sink {{ $labels.sink }} is down. Its events are queued, and the log has the cause.

      - alert: RssentrySinkLosing
        expr: >
          increase(rssentry_sink_rejected_total[15m]) > 0
          or increase(rssentry_journal_dropped_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A sink lost events. The receiver kept rejecting them, or the event log overflowed.

      - alert: RssentryRecordsExpired
        expr: increase(rssentry_consumer_expired_offsets_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A topic's retention deleted records that a consumer had not read. The log names both.

      - alert: RssentryFeedRefused
        expr: >
          sum by (feed, outcome) (rate(rssentry_feed_messages_total{outcome!~"taken|repeated"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Messages of the {{ $labels.feed }} feed are {{ $labels.outcome }}. The log has the cause.

      - alert: RssentryResurvey
        expr: max(rssentry_resurvey_needed) > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: The site has changed since its survey. GET /v1/aps gives the reason.

      - alert: RssentrySpoofing
        expr: sum(rssentry_open_alerts) > 0
        labels: { severity: warning }
        annotations:
          summary: Phone IDs are being spoofed. The alerts topic has the evidence.
