# The demo's policy. Save a change, and it applies about a second later.

upstreams:
  shop:
    endpoints: [SERVICE]

defaults:
  timeout: {total: 1s, attempt: 300ms}

routes:
  - name: products                  # While the service is broken, callers get its last good answer.
    match: {path: /products}
    upstream: shop
    breaker: {window: 5s, min_calls: 10, failure_rate: 50%, open_for: 3s}
    fallback:
      - cache: {max_age: 10m}
      - static: {json: {items: []}}

  - name: orders                    # Writes are kept on disk, and delivered once it has healed.
    match: {path: /orders}
    upstream: shop
    idempotent: key
    rate_limit: 20/s
    concurrency: 10
    fallback:
      - queue: {backoff: 2s}

  - name: suggestions               # Always a little flaky. Retries and hedges hide that.
    match: {path: /suggestions}
    upstream: shop
    hedge: 60ms

stores:
  queue: {path: queue.db}
