# Inbound: an ingress calls the sidecar, which calls a web app on the same host.

listen: 0.0.0.0:8080
admin:
  listen: 0.0.0.0:9901              # For probes and Prometheus.
  token: ${SIDEFUSE_TOKEN}

trusted_proxies: [10.0.0.0/8]       # The ingress's network: its X-Forwarded-For is passed on.

shutdown:
  delay: 5s                         # The ingress goes on sending for a moment after SIGTERM.
  timeout: 20s

upstreams:
  app:
    endpoints: [http://127.0.0.1:8000]

defaults:
  timeout: 10s
  retry: {connect_wait: 10s}        # Calls wait out a restart of the app.

routes:
  - name: search                    # Costly, so it may not take all of the app's workers.
    match: {path: /search}
    upstream: app
    timeout: 2s
    concurrency: {max: 16, queue: 32, wait: 500ms}
    fallback:
      - cache: {max_age: 5m}
      - static: {json: {results: [], degraded: true}}

  - name: login
    match: {path: /login, methods: [POST]}
    upstream: app
    rate_limit: {rate: 50/s, burst: 100}

  - name: pages                     # All else, WebSockets and uploads too.
    upstream: app
    fallback:
      - static:
          on: [circuit_open, connect, timeout]    # The app's own error pages still pass.
          status: 503
          headers: {Content-Type: text/html; charset=utf-8, Retry-After: 10}
          text: <!doctype html><title>Back soon</title><h1>We will be back in a moment.</h1>
