groups:
  - name: invalidator
    rules:
      - alert: InvalidatorAbsent
        expr: absent(invalidator_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker reports metrics."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#no-worker-runs
      - alert: InvalidatorProblem
        expr: max by (namespace, job, kind) (invalidator_problems{kind!~"history|healing"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Keys may be stale: there is a problem of kind {{ $labels.kind }}."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#problems
      - alert: InvalidatorHistoryRunsOut
        expr: max by (namespace, job) (invalidator_problems{kind="history"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A saved position is about to leave the database's log, or has left it."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#history-runs-out
      - alert: InvalidatorSlotHoldsLog
        expr: max by (namespace, job, source) (invalidator_source_held_bytes) > 5 * 1024 * 1024 * 1024
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "PostgreSQL keeps over 5 GiB of log for source {{ $labels.source }}, which may fill its disk."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-slot-holds-the-log
      - alert: InvalidatorSourceNotRead
        expr: max by (namespace, job, source) (invalidator_source_streaming) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No worker is reading source {{ $labels.source }}."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-source-is-not-read
      - alert: InvalidatorSourceLag
        expr: max by (namespace, job, source) (invalidator_source_lag_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} is behind."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#deletes-are-late
      - alert: InvalidatorDeletesLate
        expr: histogram_quantile(0.99, sum by (namespace, job, cache, le) (rate(invalidator_commit_to_delete_seconds_bucket[5m]))) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Deletes reach cache {{ $labels.cache }} late."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#deletes-are-late
      - alert: InvalidatorQueueStuck
        expr: max by (namespace, job, cache) (invalidator_queue_lag_records) > 0 unless sum by (namespace, job, cache) (rate(invalidator_deletes_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Records wait for cache {{ $labels.cache }}, and nothing is deleted."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#deletes-are-late
      - alert: InvalidatorCacheAway
        expr: max by (namespace, job, cache) (invalidator_cache_waiting_seconds) > 30
        labels: {severity: critical}
        annotations:
          summary: "Deletes are waiting for cache {{ $labels.cache }}."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-cache-is-away
      - alert: InvalidatorNodeAway
        expr: max by (namespace, job, cache) (invalidator_cache_nodes{state="down"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A node of cache {{ $labels.cache }} does not answer."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-cache-is-away
      - alert: InvalidatorGapOpen
        expr: max by (namespace, job) (invalidator_problems{kind="gap"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A gap does not heal by itself, so keys may be stale."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-gap-is-open
      - alert: InvalidatorHealingIsSlow
        expr: max by (namespace, job) (invalidator_problems{kind="healing"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Gaps have been healing for an hour; purge_rate or scan_rate may be too low."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-gap-is-open
      - alert: InvalidatorDeadLetters
        expr: max by (namespace, job, type) (invalidator_dead_letters{type!="gap"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Dead letters of type {{ $labels.type }} are open."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#deletes-have-failed
      - alert: InvalidatorStaleKeys
        expr: sum by (namespace, job, rule) (increase(invalidator_audited_total{result="stale"}[1h])) / sum by (namespace, job, rule) (increase(invalidator_audited_total[1h])) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Audited keys of rule {{ $labels.rule }} were stale."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#the-audit-finds-stale-keys
      - alert: InvalidatorRuleNeverHits
        expr: sum by (namespace, job, rule) (increase(invalidator_deletes_total{pass="first",result="miss"}[6h])) > 10000 unless sum by (namespace, job, rule) (increase(invalidator_deletes_total{result="hit"}[6h])) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Rule {{ $labels.rule }} deletes only keys that are not there; it may be misspelt."
          runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-rule-never-hits
