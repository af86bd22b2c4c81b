"""New visitors in a forged SYN flood, judged by the pages that they get.

`new_sources` admits next to nobody, so neither luck nor trying again gets a visitor in: only
answering a challenge does. The check therefore needs no stopwatch.
"""

import asyncio
import collections
import itertools
import json
import time

from floods import servers
from floods.clients import visit
from floods.forging import FORGED, WEB_PORT, WEB_SYN, Flood
from floods.sites import NETWORKS, load_nftables
from site_under_test import HOOKS, UNPROVEN_SYNS
from wire import PATIENCE

FLOOD_RATE, VISITORS = 3000, 10  # a second, and at once
# Unlike one on the interface, this counter outlasts it.
COUNTER = f"""table ip soak {{
    counter forged {{}}
    chain input {{
        type filter hook input priority filter
        ip saddr {FORGED[4]} tcp dport {WEB_PORT} counter name forged
    }}
}}"""


class VisitorLoad:
    def __init__(self, site):
        self.site, self.network, self.began = site, site.network, time.monotonic()
        self.numbers, self.forged = itertools.count(), 0
        self.came, self.served = collections.Counter(), collections.Counter()
        load_nftables(self.network.server, COUNTER)
        servers.nginx(self.network)
        site.every(0.1, self.flood)

    def flood(self):
        flood = Flood([WEB_SYN], FLOOD_RATE, seed=self.came.total())
        with self.site.visiting, flood.started(self.network, 2 * PATIENCE) as sender:
            time.sleep(0.4)
            hook, served = self.site.hook, sum(asyncio.run(self.visits()))
            time.sleep(0.4)
            self.forged += sender.stop().packets
        self.came[hook] += VISITORS
        self.served[hook] += served
        self.site.expect(served == VISITORS, f"{served} of {VISITORS} visitors got in at {hook}")

    async def visits(self):
        sources = [self.network.real_address(number % NETWORKS)
                   for number in itertools.islice(self.numbers, VISITORS)]
        return await asyncio.gather(*(visit(self.network, source, patience=PATIENCE)
                                      for source in sources))

    def judge(self):
        expect = self.site.expect
        allowance = UNPROVEN_SYNS * (1 + (time.monotonic() - self.began) / 3600)
        for hook in HOOKS:
            expect(self.served[hook] > allowance, f"no visitor needed a challenge at {hook}")
            yield f"visitors at {hook}", f"{self.served[hook]:,} of {self.came[hook]:,} served"
        shown = self.network.server.run("nft", "-j", "list", "counter", "ip", "soak", "forged")
        arrived = json.loads(shown.stdout)["nftables"][1]["counter"]["packets"]
        expect(0 < arrived <= allowance < self.forged,
               f"{arrived} of {self.forged} forged SYNs arrived, where {allowance:.0f} may")
        yield "forged SYNs", f"{arrived:,} of {self.forged:,} arrived"
