# A payment gateway: 10 requests a second for each merchant.
#
#   rateweir run payments.yaml
#   curl -i 'http://127.0.0.1:7380/v1/check?merchant=m_1042'

listen:
  http: 127.0.0.1:7380

# Behind a proxy that calls /v1/auth, name the header that says who the merchant is. Your own
# authentication must set it: a client that can send this header can be any merchant.
# attributes:
#   merchant: {header: X-Merchant-Id}

customers:
  by: merchant
  default_tier: standard

requests:
  # Exact: no second, wherever it starts, holds more than 10. Requests that name no merchant share
  # one allowance.
  - name: merchant
    key: [merchant]
    algorithm: sliding-log
    limit: 10/s
    # overrides: {m_1042: 100/s}
