# A game server. Set the ports below to your game's.
#
#   rateweir check game.yaml
#   sudo rateweir run game.yaml --revert-after 60s     # then: sudo rateweir confirm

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
  # Nothing is shared out while the server keeps up. When it falls behind, players who are already in
  # go first, then those who try again to join, and forged addresses last.
  - name: game
    match: {protocol: udp, port: [7777, 19132, 27015-27030]}
    per_source: 20000/s                       # 150 players at 128 packets a second, behind one NAT
    total: auto

  - name: game-tcp
    match: {protocol: tcp, port: [25565, 27015-27030], syn: true}
    per_source: {rate: 1000/s, burst: 4000}
    new_sources: 2000/s                       # past this, players are asked to prove their address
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
