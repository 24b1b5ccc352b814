# Prometheus alert rules for a fleet of adaptd daemons, scraped under the job name "adaptd". See docs/monitoring.md.
groups:
  - name: adaptd
    rules:
      - alert: AdaptdDown
        expr: adaptd_up == 0 or up{job="adaptd"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: the daemon or its dashboard does not answer"

      - alert: AdaptdGuardTripped
        expr: adaptd_guard_tripped == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: the guard has frozen {{ $labels.set }}"

      - alert: AdaptdNotSaving
        expr: adaptd_store_ok == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: nothing is being saved; check the disk"

      - alert: AdaptdValueOutsideAlarm
        expr: adaptd_param_alarm == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.param }} of {{ $labels.set }} is outside its alarm"

      # A share of the time, so that a finding that comes and goes counts too. A robot without input may only be parked.
      - alert: AdaptdFinding
        expr: |
          count_over_time(adaptd_diagnosis{code!~"guard_tripped|store_failing|alarm|no_gradients"}[10m])
            / on (job, instance) group_left count_over_time(adaptd_up[10m]) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }}: {{ $labels.code }} in {{ or $labels.set "the daemon" }}; "adaptd status" says what to do'

      - alert: AdaptdPublishingLate
        expr: histogram_quantile(0.99, rate(adaptd_publish_lateness_seconds_bucket[5m])) > 0.001
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }}: 1% of the values of {{ $labels.set }} go out over 1 ms late; run "adaptd doctor"'

      - alert: AdaptdRestarting
        expr: resets(adaptd_uptime_seconds[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: the daemon has restarted {{ $value }} times in half an hour"

      - alert: AdaptdMachineChanged
        expr: increase(adaptd_changes_total[10m]) > 0
        labels: { severity: info }
        annotations:
          summary: '{{ $labels.instance }}: {{ $labels.set }} noticed a change; "adaptd history" says from what to what'
