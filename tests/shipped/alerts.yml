rule_files: [../../config/prometheus/alerts.yml]
evaluation_interval: 10s
tests:
  - name: a circuit that probes in vain counts as open throughout
    interval: 10s
    input_series:
      - {series: 'sidefuse_breaker_state{instance="a", route="cart", state="open"}', values: 0 1 0 1 0 1 0}
      - {series: 'sidefuse_breaker_state{instance="a", route="cart", state="half_open"}', values: 0 0 1 0 1 0 0}
    alert_rule_test:
      - {eval_time: 30s, alertname: SidefuseCircuitOpen, exp_alerts: []}
      - eval_time: 40s
        alertname: SidefuseCircuitOpen
        exp_alerts:
          - exp_labels: {instance: a, route: cart, severity: critical}
            exp_annotations:
              summary: The circuit of cart is open on a
              description: "`sidefuse status cart` says what opened it, and when it probes."
      - {eval_time: 60s, alertname: SidefuseCircuitOpen, exp_alerts: []}
