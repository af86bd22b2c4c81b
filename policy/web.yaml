# A web server. Behind a CDN or a load balancer, put its addresses in `allow`.
#
#   rateweir check web.yaml
#   sudo rateweir run web.yaml --revert-after 60s     # then: sudo rateweir confirm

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
  # New connections only, so established ones and downloads are never slowed. Past a limit that
  # visitors share, each is asked to prove its address: real ones do, and forged ones cannot.
  - name: web
    match: {protocol: tcp, port: [80, 443], syn: true}
    per_source: {rate: 5000/s, burst: 20000}  # each IPv4 address or IPv6 /64; an office shares one
    new_sources: 5000/s                       # SYNs let in without a proof or a long standing
    total: auto                               # no limit while the server keeps up

  # HTTP/3 is UDP, so every packet counts: this lets a client upload at about 1 Gbit/s.
  - name: quic
    match: {protocol: udp, port: 443, unsolicited: false}
    per_source: 100000/s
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
