// Who is refused, and who sends the most.
import { compact, dotted, duration } from './format.js';
import { ROWS, name, number, refusals, row, showTable } from './table.js';

const TOP_KINDS = { sources: 'source', networks: 'network', ports: 'port', keys: 'request key' };

function clientRow(kind, client, ...cells) {
  const { rule, reason, tier, dry_run: isDry } = client;
  const level = !['limit', 'action'].includes(reason) && reason;
  const under = dotted(kind, rule, tier && `tier ${tier}`, level, isDry && 'dry run');

  return row(dotted(kind, rule, isDry, client.name), name(client.name, under), ...cells);
}

// Packets outnumber requests, so each layer keeps its share of the rows that are shown at first.
function fairOrder(clients, order) {
  const [packets, requests] = ['packets', 'requests']
    .map((layer) => clients.filter(({ depth }) => depth === layer));
  const share = (own, other) => own.slice(0, Math.max(ROWS / 2, ROWS - other.length));
  const first = [...share(packets, requests), ...share(requests, packets)];

  return [...first.sort(order), ...clients.filter((client) => !first.includes(client)).sort(order)];
}

export function showClients(data) {
  showTable('offenders', ['Client and rule', 'Refused'],
    fairOrder(data.offenders, (a, b) => a.dry_run - b.dry_run || b.refused - a.refused)
      .map((client) => clientRow(client.depth, client, refusals(client.refused, client.dry_run))));
  showTable('violations', ['Client and rule', 'Began'],
    fairOrder(data.violations, (a, b) => a.ago - b.ago)
      .map((client) => clientRow(client.depth, client, number(`${duration(client.ago)} ago`, 'muted'))));
  showTable('heaviest', ['Sender and rule', 'Sent', 'Refused'],
    Object.entries(TOP_KINDS).flatMap(([list, kind]) => (data[list] ?? []).map((client) => (
      clientRow(kind, client, number(compact(client.rate)), refusals(client.refused_rate, client.dry_run))))),
    Infinity);
}
