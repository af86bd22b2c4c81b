// A section's table, of which the first rows are shown until the rest are asked for.
import { element, find, update } from './dom.js';
import { compact, spelled } from './format.js';

export const ROWS = 10;

const note = (text) => text && element('small', {}, text);

export const row = (key, ...cells) => element('tr', { 'data-key': key }, ...cells);
export const name = (text, under) => (
  element('td', {}, element('bdi', { class: 'name' }, spelled(text)), note(under)));
export const number = (text, tone = '', under = '') => (
  element('td', { class: `number ${tone}` }, text, note(under)));

export function refusals(count, isDry, format = compact, under = '') {
  const tone = isDry ? 'would_refuse' : 'refused';
  return number(format(count), count ? tone : 'muted', under);
}

export function showTable(id, titles, rows, shown = ROWS) {
  const [table, empty, more] = ['table', '.empty', '.more'].map((part) => find(`#${id} ${part}`));
  const head = row('titles', ...titles.map((title, i) => element('th', { class: i ? 'number' : '' }, title)));
  const isOpen = more.ariaExpanded === 'true';

  update(table, head, ...rows.slice(0, isOpen ? rows.length : shown));
  table.hidden = rows.length === 0;
  empty.hidden = rows.length > 0;
  more.hidden = rows.length <= shown;
  update(more, isOpen ? 'Show fewer' : `Show ${rows.length - shown} more`);
}
