# Paces your own calls to a third party, across all the processes that make them. Each asks first,
# and the answer comes when it is that call's turn:
#
#   rateweir run outbound.yaml
#   curl -f 'http://127.0.0.1:7380/v1/check?service=geocoder' && make-the-call
#
# Add max_wait=2s to get a 429 rather than wait longer, or wait=false to be told the delay.
# Without an answer, curl -f fails too, so no call goes out unpaced.

listen:
  http: 127.0.0.1:7380
  admin: 127.0.0.1:7390           # the dashboard and metrics

requests:
  # One call every 200 ms to each service, with up to 50 waiting: 10 s at most. Calls arrive
  # less evenly than they leave, so stay a little under the provider's own limit.
  - name: pace
    key: [service]
    algorithm: leaky-bucket
    limit: {rate: 5/s, burst: 50}

  # The provider's daily quota. Set `timezone` if its day does not start at midnight UTC.
  - name: daily-quota
    key: [service]
    limit: 100000/day

  # A caller that leaves out `service`, or misspells that word, would get a second allowance.
  - name: name-the-service
    match: {service: ""}
    key: []
    limit: 0/s
