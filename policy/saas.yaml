# An API with three plans: anonymous, authenticated and premium.
#
#   rateweir run saas.yaml
#   curl -i 'http://127.0.0.1:7380/v1/check?user=bob&ip=192.0.2.7&path=/orders'
#   rateweir tier set bob premium      # applies from bob's next request

listen:
  http: 127.0.0.1:7380
  admin: 127.0.0.1:7390           # the dashboard and metrics

# Behind a proxy, every request is anonymous and counted by its address until you uncomment this
# and have the proxy name the user that it has checked: see "Limits for each user" in proxies.md.
# attributes:
#   user: {header: X-User}

# Behind a load balancer or CDN, list its addresses, or all its clients count as one.
# trusted_proxies: [10.0.0.0/8]

exempt:
  - {method: GET, path: [/health, /healthz, /livez, /readyz]}

customers:
  by: user                        # a request without it is anonymous
  default_tier: authenticated     # every user who is not listed
  tiers: {alice: premium}
  # file: customers.csv           # the columns user,tier

requests:
  # Each address has its own. With key: [] and 10/min, all anonymous callers would share ten, and
  # any one of them could keep everyone from logging in.
  - name: anonymous
    match: {tier: anonymous}
    key: [ip]
    limit: 100/min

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

  # Against password guessing, whoever the client claims to be. Always pass its address as `ip`.
  - name: login
    match: {method: POST, path: [/login, /login.*]}
    key: [ip]
    limit: 5/min
    block: 2min
    ban: {after: 50, for: 10min}
