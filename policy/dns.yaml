# A DNS server.
#
#   rateweir check dns.yaml
#   sudo rateweir run dns.yaml --revert-after 60s     # then: sudo rateweir confirm

interfaces: [eth0]

# Never limited or banned: your office, your monitoring, your load balancer.
# allow: [192.0.2.10, "2001:db8:7::/48"]

# Uncomment to count what would be dropped, and drop nothing.
# dry_run: true

# The first rule that matches decides. What matches none passes, and that includes the replies to
# this host's own connections and DNS look-ups, and the ICMP that path-MTU discovery needs.
packets:
  - name: dns
    match: {protocol: udp, port: 53}
    per_source: {rate: 100/s, burst: 200}     # each IPv4 address or IPv6 /64
    per_network: 2000/s                       # each IPv4 /24 or IPv6 /48
    new_sources: 5000/s                       # forged addresses are all new; your clients are not
    total: [200000/s, 800Mbit/s]              # set this to what the server can answer

  - name: dns-tcp
    match: {protocol: tcp, port: [53, 853], syn: true}
    per_source: {rate: 20/s, burst: 100}
    new_sources: 2000/s

  # Floods reflected off chargen, SSDP and memcached servers.
  - name: reflection
    match: {protocol: udp, source_port: [19, 1900, 11211]}
    total: 500/s

  # New connections only. With no limit on all sources together, a flood cannot keep you out.
  - name: ssh
    match: {protocol: tcp, port: 22, syn: true}
    per_source: 60/min

  - name: ping
    match: {icmp_type: echo-request}
    per_source: 20/s
    total: 2000/s
