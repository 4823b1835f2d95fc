# Each alert is quiet while all is well, and fires once it is not.
rule_files: [../chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'invalidator_build_info{job="j"}', values: '1x5 stale'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorAbsent}
      - eval_time: 40m
        alertname: InvalidatorAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No worker reports metrics."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#no-worker-runs
  - interval: 1m
    input_series:
      - {series: 'invalidator_source_streaming{job="j",source="shop",pod="a"}', values: '1x5 0x60'}
      - {series: 'invalidator_source_streaming{job="j",source="shop",pod="b"}', values: '0x65'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorSourceNotRead}
      - eval_time: 40m
        alertname: InvalidatorSourceNotRead
        exp_alerts:
          - exp_labels: {source: shop, severity: critical, job: j}
            exp_annotations:
              summary: "No worker is reading source shop."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-source-is-not-read
  - interval: 1m
    input_series:
      - {series: 'invalidator_source_lag_seconds{job="j",source="shop"}', values: '0x5 60+60x60'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorSourceLag}
      - eval_time: 40m
        alertname: InvalidatorSourceLag
        exp_alerts:
          - exp_labels: {source: shop, severity: warning, job: j}
            exp_annotations:
              summary: "Source shop is behind."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#deletes-are-late
  - interval: 1m
    input_series:
      - {series: 'invalidator_commit_to_delete_seconds_bucket{job="j",cache="objects",le="1"}', values: '0+10x5 50x60'}
      - {series: 'invalidator_commit_to_delete_seconds_bucket{job="j",cache="objects",le="60"}', values: '0+10x65'}
      - {series: 'invalidator_commit_to_delete_seconds_bucket{job="j",cache="objects",le="+Inf"}', values: '0+10x65'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorDeletesLate}
      - eval_time: 40m
        alertname: InvalidatorDeletesLate
        exp_alerts:
          - exp_labels: {cache: objects, severity: warning, job: j}
            exp_annotations:
              summary: "Deletes reach cache objects late."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#deletes-are-late
  - interval: 1m
    input_series:
      - {series: 'invalidator_queue_lag_records{job="j",cache="objects"}', values: '5x65'}
      - {series: 'invalidator_deletes_total{job="j",cache="objects"}', values: '0+10x5 50x60'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorQueueStuck}
      - eval_time: 40m
        alertname: InvalidatorQueueStuck
        exp_alerts:
          - exp_labels: {cache: objects, severity: warning, job: j}
            exp_annotations:
              summary: "Records wait for cache objects, and nothing is deleted."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#deletes-are-late
  - interval: 1m
    input_series:
      - {series: 'invalidator_cache_waiting_seconds{job="j",cache="objects"}', values: '0x5 60+60x60'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorCacheAway}
      - eval_time: 40m
        alertname: InvalidatorCacheAway
        exp_alerts:
          - exp_labels: {cache: objects, severity: critical, job: j}
            exp_annotations:
              summary: "Deletes are waiting for cache objects."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-cache-is-away
  - interval: 1m
    input_series:
      - {series: 'invalidator_cache_nodes{job="j",cache="objects",state="down"}', values: '0x5 1x60'}
      - {series: 'invalidator_cache_nodes{job="j",cache="objects",state="up"}', values: '2x65'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorNodeAway}
      - eval_time: 40m
        alertname: InvalidatorNodeAway
        exp_alerts:
          - exp_labels: {cache: objects, severity: warning, job: j}
            exp_annotations:
              summary: "A node of cache objects does not answer."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-cache-is-away
  - interval: 1m
    input_series:
      - {series: 'invalidator_problems{job="j",kind="healing"}', values: '1x70'}
    alert_rule_test:
      - {eval_time: 40m, alertname: InvalidatorProblem}
      - {eval_time: 40m, alertname: InvalidatorGapOpen}
      - {eval_time: 40m, alertname: InvalidatorHealingIsSlow}
      - eval_time: 65m
        alertname: InvalidatorHealingIsSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations:
              summary: "Gaps have been healing for an hour; purge_rate or scan_rate may be too low."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-gap-is-open
  - interval: 1m
    input_series:
      - {series: 'invalidator_problems{job="j",kind="recurring"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 10m
        alertname: InvalidatorProblem
        exp_alerts:
          - exp_labels: {kind: recurring, severity: warning, job: j}
            exp_annotations:
              summary: "Keys may be stale: there is a problem of kind recurring."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#problems
  - interval: 1m
    input_series:
      - {series: 'invalidator_problems{job="j",kind="gap"}', values: '0 1 1 0 0 0 1x60'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorGapOpen}
      - eval_time: 40m
        alertname: InvalidatorGapOpen
        exp_alerts:
          - exp_labels: {severity: critical, job: j}
            exp_annotations:
              summary: "A gap does not heal by itself, so keys may be stale."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-gap-is-open
  - interval: 1m
    input_series:
      - {series: 'invalidator_dead_letters{job="j",type="refused"}', values: '0x5 1x60'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorDeadLetters}
      - eval_time: 40m
        alertname: InvalidatorDeadLetters
        exp_alerts:
          - exp_labels: {type: refused, severity: warning, job: j}
            exp_annotations:
              summary: "Dead letters of type refused are open."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#deletes-have-failed
  - interval: 1m
    input_series:
      - {series: 'invalidator_audited_total{job="j",rule="orders",result="stale"}', values: '0 1x4 3+3x60'}
      - {series: 'invalidator_audited_total{job="j",rule="orders",result="fresh"}', values: '0+1200x65'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorStaleKeys}
      - eval_time: 40m
        alertname: InvalidatorStaleKeys
        exp_alerts:
          - exp_labels: {rule: orders, severity: warning, job: j}
            exp_annotations:
              summary: "Audited keys of rule orders were stale."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#the-audit-finds-stale-keys
  - interval: 1m
    input_series:
      - {series: 'invalidator_deletes_total{job="j",rule="orders",pass="first",result="miss"}', values: '0+1000x65'}
      - {series: 'invalidator_deletes_total{job="j",rule="orders",pass="first",result="hit"}', values: '0x65'}
      - {series: 'invalidator_deletes_total{job="j",rule="right",pass="first",result="miss"}', values: '0+1000x65'}
      - {series: 'invalidator_deletes_total{job="j",rule="right",pass="first",result="hit"}', values: '0+1x65'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorRuleNeverHits}
      - eval_time: 40m
        alertname: InvalidatorRuleNeverHits
        exp_alerts:
          - exp_labels: {rule: orders, severity: info, job: j}
            exp_annotations:
              summary: "Rule orders deletes only keys that are not there; it may be misspelt."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-rule-never-hits
  - interval: 1m
    input_series:
      - {series: 'invalidator_problems{job="j",kind="replica"}', values: '0 1 0x3 1x60'}
      - {series: 'invalidator_problems{job="j",kind="history"}', values: '0x5 1x60'}
      - {series: 'invalidator_problems{job="j",kind="gap"}', values: '0x65'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorProblem}
      - {eval_time: 5m, alertname: InvalidatorHistoryRunsOut}
      - eval_time: 40m
        alertname: InvalidatorProblem
        exp_alerts:
          - exp_labels: {kind: replica, severity: warning, job: j}
            exp_annotations:
              summary: "Keys may be stale: there is a problem of kind replica."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#problems
      - eval_time: 40m
        alertname: InvalidatorHistoryRunsOut
        exp_alerts:
          - exp_labels: {severity: critical, job: j}
            exp_annotations:
              summary: "A saved position is about to leave the database's log, or has left it."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#history-runs-out

  - interval: 1m
    input_series:
      - {series: 'invalidator_source_held_bytes{job="j",source="shop"}', values: '1000x5 6000000000x60'}
    alert_rule_test:
      - {eval_time: 5m, alertname: InvalidatorSlotHoldsLog}
      - eval_time: 40m
        alertname: InvalidatorSlotHoldsLog
        exp_alerts:
          - exp_labels: {source: shop, severity: critical, job: j}
            exp_annotations:
              summary: "PostgreSQL keeps over 5 GiB of log for source shop, which may fill its disk."
              runbook_url: https://github.com/invalidator/invalidator/blob/main/docs/runbook.md#a-slot-holds-the-log
