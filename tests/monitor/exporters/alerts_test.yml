# For "promtool test rules". Each rule must fire for the robot "sick", and none for the robot "well".
rule_files: [../../../configs/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="adaptd", instance="well"}', values: 1x10 0 1x20 }
      - { series: 'adaptd_up{job="adaptd", instance="well"}', values: 1x30 }
      - { series: 'adaptd_guard_tripped{instance="well", set="arm"}', values: 0x30 }
      - { series: 'adaptd_store_ok{instance="well"}', values: 1x30 }
      - { series: 'adaptd_param_alarm{instance="well", set="arm", param="friction"}', values: 0x30 }
      - { series: 'adaptd_diagnosis{job="adaptd", instance="well", set="arm", code="no_gradients"}', values: 1x30 }
      - { series: 'adaptd_diagnosis{job="adaptd", instance="well", set="arm", code="pinned"}', values: _x20 1 stale }
      - { series: 'adaptd_publish_lateness_seconds_bucket{instance="well", le="0.000512"}', values: 0+1000x30 }
      - { series: 'adaptd_publish_lateness_seconds_bucket{instance="well", le="+Inf"}', values: 0+1001x30 }
      - { series: 'adaptd_uptime_seconds{instance="well"}', values: 0+60x10 0+60x20 }
      - { series: 'adaptd_changes_total{instance="well", set="arm"}', values: 7x30 }

      - { series: 'up{job="adaptd", instance="unreachable"}', values: 0x30 }
      - { series: 'adaptd_up{job="adaptd", instance="stopped"}', values: 0x30 }
      - { series: 'adaptd_up{job="adaptd", instance="sick"}', values: 1x30 }
      - { series: 'adaptd_guard_tripped{instance="sick", set="arm"}', values: 1x30 }
      - { series: 'adaptd_store_ok{instance="sick"}', values: 0x30 }
      - { series: 'adaptd_param_alarm{instance="sick", set="arm", param="friction"}', values: 1x30 }
      - series: 'adaptd_diagnosis{job="adaptd", instance="sick", set="arm", code="bad_sensor"}'
        values: 1x12 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1
      - { series: 'adaptd_publish_lateness_seconds_bucket{instance="sick", le="0.000512"}', values: 0+900x30 }
      - { series: 'adaptd_publish_lateness_seconds_bucket{instance="sick", le="0.004096"}', values: 0+1000x30 }
      - { series: 'adaptd_publish_lateness_seconds_bucket{instance="sick", le="+Inf"}', values: 0+1000x30 }
      - { series: 'adaptd_uptime_seconds{instance="sick"}', values: 0+60x8 0+60x5 0+60x5 0+60x10 }
      - { series: 'adaptd_changes_total{instance="sick", set="arm"}', values: 0x25 1x5 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples:
          - { labels: '{alertname="AdaptdDown", instance="unreachable"}', value: 1 }
          - { labels: '{alertname="AdaptdDown", instance="stopped"}', value: 1 }
          - { labels: '{alertname="AdaptdGuardTripped", instance="sick"}', value: 1 }
          - { labels: '{alertname="AdaptdNotSaving", instance="sick"}', value: 1 }
          - { labels: '{alertname="AdaptdValueOutsideAlarm", instance="sick"}', value: 1 }
          - { labels: '{alertname="AdaptdFinding", instance="sick"}', value: 1 }
          - { labels: '{alertname="AdaptdPublishingLate", instance="sick"}', value: 1 }
          - { labels: '{alertname="AdaptdRestarting", instance="sick"}', value: 1 }
          - { labels: '{alertname="AdaptdMachineChanged", instance="sick"}', value: 1 }
      - expr: count_over_time(ALERTS{alertstate="firing", instance="well"}[30m])
        eval_time: 30m
        exp_samples: []
    alert_rule_test:
      - alertname: AdaptdFinding
        eval_time: 29m
        exp_alerts:
          - exp_labels: { job: adaptd, instance: sick, set: arm, code: bad_sensor, severity: warning }
            exp_annotations: { summary: 'sick: bad_sensor in arm; "adaptd status" says what to do' }
