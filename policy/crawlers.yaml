# A site that crawlers overload from so many addresses that none of them is busy.
#
#   rateweir replay crawlers.yaml /var/log/nginx/access.log    # who would have been refused?
#   rateweir run crawlers.yaml                                 # then see proxies.md

listen:
  http: 127.0.0.1:7380
  admin: 127.0.0.1:7390           # the dashboard and metrics

# Behind a load balancer or CDN, list its addresses, or all its clients count as one.
# trusted_proxies: [10.0.0.0/8]

# Search engines publish their addresses. Anyone can send their User-Agent.
# allow: [{file: search-engines.json}]

# Only pages count: a reader fetches many small files for each, and they cost you little.
exempt:
  - path: [/robots.txt, "*.css", "*.js", "*.mjs", "*.woff2", "*.ico", "*.svg", "*.png", "*.jpg",
           "*.jpeg", "*.gif", "*.webp", "*.avif"]

# Crawlers that are spread over whole providers or countries need a database, such as GeoLite2 or
# DB-IP Lite. Uncomment this and the last two limits.
# geo: {country: country.mmdb, asn: asn.mmdb}

requests:
  # A network is a /24 or a /48. Raise these if an office or a carrier's NAT shows up in a replay.
  - name: network-burst
    key: [network]
    limit: 600/min

  - name: network
    key: [network]
    limit: 2000/h

  # Name the countries that most of your readers are in. They never share an allowance this wide.
  # - name: provider
  #   match: {not: [{country: [DE, AT, CH]}, {asn: ""}]}
  #   key: [asn]
  #   limit: 600/min

  # - name: country
  #   match: {not: {country: [DE, AT, CH, ""]}}
  #   key: [country]
  #   limit: 3000/min
