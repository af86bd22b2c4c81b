// The bans, and their search.
import { find, update } from './dom.js';
import { dotted, duration, whole } from './format.js';
import { name, number, row, showTable } from './table.js';

// What the daemon is to look for. The start of an address is its network: "203.0." is 203.0.0.0/16.
export function banSearch() {
  const typed = find('#bans input').value.trim();
  const groups = typed.split(/[.:]/).filter(Boolean);

  if (/^\d{1,3}(\.\d{1,3}){0,2}\.?$/.test(typed)) {
    return `${[...groups, 0, 0, 0].slice(0, 4).join('.')}/${8 * groups.length}`;
  }
  if (/^([\da-f]{1,4}:){1,6}[\da-f]{0,4}$/i.test(typed)) return `${groups.join(':')}::/${16 * groups.length}`;
  return typed;
}

export function showBans({ bans: count, latest_bans: found, bans_searched: searched }, search) {
  const scope = search ? `matching ${search}` : found.length < count && `the latest ${found.length}`;

  update(find('#bans h2 small'),
    dotted(count && whole(count), scope, searched && `among the latest ${whole(searched)}`));
  update(find('#bans .empty'), search ? 'No ban matches.' : 'Nobody is banned.');
  showTable('bans', ['Address and cause', 'Ends'], found.map((ban) => row(ban.prefix,
    name(ban.prefix, ban.owners.map(({ owner }) => owner).join(', ')),
    number(ban.expires_in === null ? 'never' : `in ${duration(ban.expires_in)}`, 'muted'))));
}
