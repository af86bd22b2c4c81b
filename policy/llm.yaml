# A gateway to a language model: tokens, requests and streams for each API key.
#
#   rateweir run llm.yaml
#   curl 'http://127.0.0.1:7380/v1/check?api_key=k_example&tokens=500'    # an estimate
#   curl http://127.0.0.1:7380/v1/settle -d '{"ticket": "...", "status": 200, "tokens": 6000}'
#
# Settle every ticket when its response ends, or its stream stays taken until the lease is over.

listen:
  http: 127.0.0.1:7380
  resp: 127.0.0.1:7379
  admin: 127.0.0.1:7390           # the dashboard and metrics

attributes:
  api_key: {header: Authorization}

exempt:
  - {method: GET, path: [/health, /healthz, /livez, /readyz]}
  - {method: OPTIONS}

customers:
  by: api_key
  # Any key counts as free, so check keys before you ask. Or list them all, and remove this line.
  default_tier: free
  # file: customers.csv           # the columns api_key,tier

requests:
  - name: anonymous
    match: {tier: anonymous}
    key: [ip]
    limit: 20/min

  - name: requests
    key: [api_key]
    limit: {free: 60/min, paid: 3000/min}

  # The estimate is charged at once, and replaced by what was used. Your own failures are free.
  - name: tokens
    key: [api_key]
    cost: tokens
    count: {not: {status: 5xx}}
    limit: {free: 200000/min, paid: 2000000/min}

  - name: monthly-tokens
    key: [api_key]
    cost: tokens
    count: {not: {status: 5xx}}
    limit: {free: 5000000/month, paid: 1000000000/month}

  - name: streams
    key: [api_key]
    in_flight: {free: 4, paid: 100}
    lease: 10min
