# A DNS server.
#
#   rateweir check dns.yaml
#   sudo rateweir run dns.yaml --revert-after 60s     # then: sudo rateweir confirm

interfaces: [eth0]

listen:
  admin: 127.0.0.1:7390           # the dashboard and metrics

# Never limited or banned: your office, your monitoring, your load balancer.
# allow: [192.0.2.10, "2001:db8:7::/48"]

# Uncomment to count what would be dropped, and drop nothing.
# dry_run: true

# The first rule that matches decides. What matches none passes, and that includes established
# connections, the answers to this host's own look-ups, and the ICMP that path-MTU discovery needs.
packets:
  # Past a limit that resolvers share, each is sent to TCP: real ones go, and forged ones cannot.
  # To keep your answers from flooding a forged address, use the server's own response rate limit.
  - name: dns
    match: {protocol: udp, port: 53}
    per_source: 50000/s                       # each IPv4 address or IPv6 /64
    new_sources: 5000/s                       # forged addresses are all new; your clients are not
    total: auto                               # no limit while the server keeps up

  - name: dns-tcp
    match: {protocol: tcp, port: [53, 853], syn: true}
    per_source: {rate: 5000/s, burst: 20000}
    new_sources: 5000/s                       # past this, clients are asked to prove their address
    total: auto

  # Floods reflected off chargen, SSDP and memcached servers, also at open ports.
  - name: reflection
    match: {protocol: udp, source_port: [19, 1900, 11211]}
    total: 500/s

  # New connections only. A flood cannot keep you out; one that forges your address can delay you.
  - name: ssh
    match: {protocol: tcp, port: 22, syn: true}
    per_source: {rate: 200/s, burst: 1000}
    new_sources: 1000/s

  - name: ping
    match: {icmp_type: echo-request}
    per_source: 1000/s
    total: 10000/s                            # monitors that ping all day are dropped last

  # What no socket or connection on or behind this host is waiting for: ACK and RST floods, packets
  # to closed ports, and floods reflected off DNS, NTP and other servers.
  - name: unsolicited
    match: {unsolicited: true}
    total: 2000/s
    challenge: false                          # answering a SYN would cost as much as its reset
