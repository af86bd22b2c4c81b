# An API with three plans: anonymous, authenticated and premium.
#
#   rateweir run saas.yaml
#   curl -i 'http://127.0.0.1:7380/v1/check?user=bob&ip=192.0.2.7&path=/orders'
#   rateweir tier set bob premium      # applies from bob's next request

listen:
  http: 127.0.0.1:7380

# Behind a proxy that calls /v1/auth, name the header that says who the user is. Your own
# authentication must set it: a client that can send this header can be anyone.
# attributes:
#   user: {header: X-User}

customers:
  by: user                        # a request without it is anonymous
  default_tier: authenticated     # every user who is not listed
  tiers: {alice: premium}
  # file: customers.csv           # the columns user,tier

requests:
  # One allowance for all anonymous callers together. With key: [ip], each gets its own.
  - name: anonymous
    match: {tier: anonymous}
    key: []
    limit: 10/min

  # Exact, and what was used before a change of plan counts against the new one.
  - name: plan
    key: [user]
    algorithm: sliding-log
    limit: {authenticated: 100/min, premium: 1000/min}

  # A premium user cannot spend the whole minute's allowance at once.
  - name: premium-burst
    match: {tier: premium}
    key: [user]
    limit: {rate: 1000/min, burst: 200}

  # Against password guessing, whoever the client claims to be.
  - name: login
    match: {method: POST, path: /login}
    key: [ip]
    limit: 5/min
    block: 2min
    ban: {after: 50, for: 10min}
