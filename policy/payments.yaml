# A payment gateway: 10 requests a second for each merchant.
#
#   rateweir run payments.yaml
#   curl -i 'http://127.0.0.1:7380/v1/check?merchant=m_1042&ip=192.0.2.7'

listen:
  http: 127.0.0.1:7380
  admin: 127.0.0.1:7390           # the dashboard and metrics

# Behind a proxy, every request is counted by its address until you uncomment this and have the
# proxy name the merchant that it has checked: see "Limits for each user" in proxies.md.
# attributes:
#   merchant: {header: X-User}

# Behind a load balancer or CDN, list its addresses, or all its clients count as one.
# trusted_proxies: [10.0.0.0/8]

exempt:
  - {method: GET, path: [/health, /healthz, /livez, /readyz]}

customers:
  by: merchant                    # a request without it is anonymous
  default_tier: standard

requests:
  # Exact: no second, wherever it starts, holds more than 10.
  - name: merchant
    key: [merchant]
    algorithm: sliding-log
    limit: {standard: 10/s}
    # overrides: {m_1042: 100/s}

  # Requests that name no merchant, such as webhooks: no address can use up another's allowance.
  - name: anonymous
    match: {tier: anonymous}
    key: [ip]
    limit: {rate: 10/s, burst: 50}
