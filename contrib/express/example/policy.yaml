# Ten requests a second for each user, or for each address of those who are not signed in. Whoever
# goes over is refused for two seconds.

listen:
  http: 127.0.0.1:7380

customers:
  by: user
  default_tier: member # a request without a user is in the tier "anonymous"

requests:
  - name: members
    match: {tier: member}
    key: [user]
    limit: 10/s
    block: 2s
  - name: visitors
    match: {tier: anonymous}
    key: [ip]
    limit: 10/s
    block: 2s
