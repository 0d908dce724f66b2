# Prometheus rules for the metrics of stanch.export_metrics.
groups:
  - name: stanch
    rules:
      - alert: MemoryLeak
        expr: stanch_growth_bytes_per_second{kind=~"leak|backlog"} > 0 and on (instance, pid) (stanch_seconds_to_limit < 6 * 3600)
        for: 10m
        annotations:
          summary: "{{ $labels.holder }} gains {{ $value | humanize }}B/s, and memory will be full within 6 hours"
      - alert: ContainedModelCannotReload
        expr: increase(stanch_contain_load_failures_total[10m]) > 0
        annotations:
          summary: "{{ $labels.model }} failed to load a new worker, and may outgrow its budget"
