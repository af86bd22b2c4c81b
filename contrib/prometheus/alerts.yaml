# Alerts for a scrape job named "rateweir". The thresholds are starting points.
groups:
  - name: rateweir
    rules:
      - alert: RateweirDown
        expr: up{job="rateweir"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so it decides no requests"

      - alert: RateweirInterfaceNotFiltered
        expr: rateweir_interface_attached == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.interface }} has no packet filter; rateweir status says why"

      # The second half catches an attack that falls between two scrapes.
      - alert: RateweirUnderAttack
        expr: rateweir_attack_running == 1 or increase(rateweir_attacks_total[2m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is under attack; rateweir attacks has the fingerprint"

      - alert: RateweirAttackHookFailed
        expr: increase(rateweir_attack_hook_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The attack hook has failed; the log says why

      - alert: RateweirPacketFlood
        expr: >
          sum without (reason, dry_run) (rate(rateweir_packets_dropped_total{dry_run="false"}[2m]))
          > 10000
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} drops {{ humanize $value }} packets a second"

      - alert: RateweirSharedLimitReached
        expr: >
          rate(rateweir_packets_dropped_total{dry_run="false", reason=~"total|new_sources"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} is at its {{ $labels.reason }} limit, which honest clients share"

      - alert: RateweirSourceTableTooSmall
        expr: rate(rateweir_table_costly_evictions_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Limited or long-standing sources are being evicted; raise memory.sources

      - alert: RateweirManyRequestsRefused
        expr: >
          rate(rateweir_limit_denied_total[5m]) > 1
          and rate(rateweir_limit_denied_total[5m]) > rate(rateweir_limit_allowed_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} refuses more requests than it allows"

      - alert: RateweirKeysEvicted
        expr: rate(rateweir_store_evictions_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Usage is being forgotten for lack of memory; raise memory.requests

      - alert: RateweirStoreUnhealthy
        expr: rateweir_store_degraded == 1 or rateweir_store_problems > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Redis is out of reach or the state is not being saved; rateweir status says which

      - alert: RateweirWrongToken
        expr: rate(rateweir_unauthorized_total[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A caller has a wrong token or none, so it gets no decisions

      - alert: RateweirSlowDecisions
        expr: histogram_quantile(0.99, rate(rateweir_decision_duration_seconds_bucket[5m])) > 0.025
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One decision in a hundred takes over {{ humanizeDuration $value }}"
