# Alert rules for sidefuse. Only SidefuseDown depends on the name of the scrape job.
groups:
  - name: sidefuse-routes
    rules:
      - alert: SidefuseCircuitOpen
        expr: max without (state) (sidefuse_breaker_state{state=~"open|half_open"}) == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The circuit of {{ $labels.route }} is open on {{ $labels.instance }}"
          description: "`sidefuse status {{ $labels.route }}` says what opened it, and when it probes."

      - alert: SidefuseCircuitFlapping
        expr: increase(sidefuse_breaker_transitions_total{from="closed", to="open"}[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "The circuit of {{ $labels.route }} keeps opening on {{ $labels.instance }}"
          description: "The upstream passes its probes but not its load, or the thresholds are too tight."

      - alert: SidefuseCircuitForced
        expr: sidefuse_breaker_state{state=~"forced_open|forced_closed"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The circuit of {{ $labels.route }} has been {{ $labels.state }} for an hour"
          description: "`sidefuse breaker reset {{ $labels.route }}` ends that."

      - alert: SidefuseCallsFailing
        expr: |
          sum by (job, route) (rate(sidefuse_requests_total{code=~"5.."}[5m]))
            / sum by (job, route) (rate(sidefuse_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.route }} fail"
          description: "This is what callers get, after retries and fallbacks. sidefuse_failures_total has the reasons."

      - alert: SidefuseGrpcCallsFailing
        expr: |
          sum by (job, route) (rate(sidefuse_grpc_calls_total{status=~"data_loss|deadline_exceeded|internal|unavailable|unknown"}[5m]))
            / sum by (job, route) (rate(sidefuse_grpc_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of gRPC calls to {{ $labels.route }} fail"
          description: "They carry HTTP status 200. sidefuse_failures_total has the reasons."

      - alert: SidefuseServingFallbacks
        expr: |
          sum by (job, route) (rate(sidefuse_fallbacks_total[5m]))
            / sum by (job, route) (rate(sidefuse_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fallbacks answer {{ $value | humanizePercentage }} of calls to {{ $labels.route }}"
          description: "Callers may see no error, but the upstream is failing."

      - alert: SidefuseSheddingLoad
        expr: sum by (job, route, reason) (rate(sidefuse_failures_total{reason=~"overloaded|rate_limited"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} turns calls away as {{ $labels.reason }}"
          description: "The route is at its `concurrency` or its `rate_limit`, unless SidefuseOverloaded fires too."

      - alert: SidefuseOverloaded
        expr: rate(sidefuse_shed_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sheds calls for want of {{ $labels.cause }}"
          description: "Look for a route that hangs, in sidefuse_requests_in_flight. Otherwise raise that limit, or add sidecars."

      - alert: SidefuseRetryBudgetExhausted
        expr: rate(sidefuse_retry_budget_exhausted_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} needs more retries than its budget allows"
          description: "The upstream fails too often for retries to hide it."

      - alert: SidefuseEndpointDown
        expr: sidefuse_endpoint_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint }} is out of rotation on {{ $labels.instance }}"
          description: "`sidefuse status` says whether it is unreachable, unhealthy or ejected."

      - alert: SidefuseDiscoveryFailing
        expr: sidefuse_discovery_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot look up the endpoints of {{ $labels.upstream }}"
          description: "The log has the answer from DNS or Eureka."

  - name: sidefuse-stores
    rules:
      - alert: SidefuseDeadLetters
        expr: sidefuse_queue_dead_letters{state="dead"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} accepted writes to {{ $labels.route }} will not be delivered"
          description: "See them with `sidefuse queue list`, and then retry or drop them."

      - alert: SidefuseSupersededWrites
        expr: sidefuse_queue_dead_letters{state="superseded"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Later writes replaced {{ $value }} accepted ones to {{ $labels.route }}"
          description: "They are never delivered, and take room until dropped. See `sidefuse queue list`."

      - alert: SidefuseQueueStalled
        expr: sidefuse_queue_oldest_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A write to {{ $labels.route }} has waited {{ $value | humanizeDuration }}"
          description: "It becomes a dead letter at the step's `max_age`."

      - alert: SidefuseQueueFilling
        expr: sidefuse_queue_bytes / sidefuse_queue_max_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          description: "Drop dead letters, or raise `stores.queue.max_size`."

      - alert: SidefuseQueueRefusing
        expr: increase(sidefuse_queue_writes_total{result!="accepted"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The queue refuses writes to {{ $labels.route }} ({{ $labels.result }})"
          description: "Their callers get an error in place of 202."

      - alert: SidefuseCacheDown
        expr: sidefuse_cache_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach or write to its cache"
          description: "Calls are unharmed, but `cache` fallbacks cannot answer."

      - alert: SidefuseCacheMissing
        expr: |
          sum by (job, route) (rate(sidefuse_cache_lookups_total{result!="hit"}[5m]))
            / sum by (job, route) (rate(sidefuse_cache_lookups_total[5m])) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The cache seldom has an answer for {{ $labels.route }}"
          description: "See `sidefuse_cache_responses_total`. Mark public pages `public`; a header that differs on each call may belong in `ignore_headers`."

  - name: sidefuse-process
    rules:
      - alert: SidefuseDown
        expr: up{job="sidefuse"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: "The sidecar is down, or its admin port cannot be reached."

      - alert: SidefusePolicyRefused
        expr: sidefuse_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its policy file"
          description: "The old policy serves, but a restart may fail. `sidefuse reload` shows the errors."

      - alert: SidefuseRestartRequired
        expr: sidefuse_restart_required == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.key }} waits for a restart of {{ $labels.instance }}"
          description: "The rest of the policy is in force."

      - alert: SidefuseConnectionsNearLimit
        expr: sidefuse_connections / sidefuse_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of its connections"
          description: "Past `limits.connections`, callers get 503."

      - alert: SidefuseLogBlocked
        expr: rate(sidefuse_log_lines_dropped_total{cause="blocked"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} loses log lines"
          description: "Whatever reads its output has fallen behind. Traffic is unharmed."
