# A game server. Set the ports below to your game's.
#
#   rateweir check game.yaml
#   sudo rateweir run game.yaml --revert-after 60s     # then: sudo rateweir confirm

interfaces: [eth0]

# Never limited or banned: your office, your monitoring, your load balancer.
# allow: [192.0.2.10, "2001:db8:7::/48"]

# Uncomment to count what would be dropped, and drop nothing.
# dry_run: true

# The first rule that matches decides. What matches none passes, and that includes the replies to
# this host's own connections and DNS look-ups, and the ICMP that path-MTU discovery needs.
packets:
  # A player sends up to 128 packets a second, and a household shares an address.
  - name: game
    match: {protocol: udp, port: [7777, 19132, 27015-27030]}
    per_source: [{rate: 600/s, burst: 1200}, 4Mbit/s]
    per_network: 6000/s                       # each IPv4 /24 or IPv6 /48
    new_sources: 500/s                        # players who are already in keep playing in a flood
    total: 100000/s                           # set this to what the server can handle

  - name: game-tcp
    match: {protocol: tcp, port: [25565, 27015-27030], syn: true}
    per_source: {rate: 2/s, burst: 20}
    new_sources: 500/s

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
