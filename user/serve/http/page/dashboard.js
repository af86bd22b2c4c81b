// Asks for dashboard.json again and again, and has each part of the page show it.
import { copyRule, showAttacks } from './attacks.js';
import { banSearch, showBans } from './bans.js';
import { showCharts } from './charts.js';
import { showClients } from './clients.js';
import { element, find } from './dom.js';
import { clock } from './format.js';
import { showRules } from './rules.js';
import { showState, showTrouble } from './state.js';

const REFRESH_MS = 2000;
const TYPING_MS = 200;
// The daemon answers within a second, however many ask. A slow link is still waited for.
const LATE_MS = 1500;
const PATIENCE_MS = 10000;
const UNAUTHORIZED = 401;

let latest; // the last answer: its data, the search that it was for, and when it came
let timer;
let isAsking = false;

function showSections() {
  for (const show of [showAttacks, showCharts, showClients, showBans, showRules]) show(latest.data, latest.search);
}

function showSilence(cause) {
  const age = latest ? ` The figures below are from ${clock(latest.time, true)}.` : '';
  showTrouble('No answer', `No answer from the daemon (${cause}); retrying.${age}`);
}

async function ask(search) {
  // A relative address would keep a password that was typed into the address bar, and be refused.
  const address = new URL('dashboard.json', location.origin + location.pathname);

  if (search) address.searchParams.set('bans', search);
  const reply = await fetch(address, {
    headers: { 'X-Requested-With': 'fetch' }, signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (!reply.ok) throw Object.assign(new Error(`status ${reply.status}`), { status: reply.status });
  return reply.json();
}

function refreshIn(delay) {
  clearTimeout(timer);
  if (!isAsking) timer = setTimeout(refresh, delay);
}

async function refresh() {
  const search = banSearch();
  const late = setTimeout(showSilence, LATE_MS, 'it is stuck, or the link is slow');

  isAsking = true;
  try {
    latest = { data: await ask(search), search, time: Date.now() };
    showState(latest.data);
    showSections();
  } catch (error) {
    // Asking again would change nothing, and a proxy in front would prompt each time.
    if (error.status === UNAUTHORIZED) {
      showTrouble('Token refused', 'The token was refused, so this page has stopped. ',
        element('a', { href: location.origin + location.pathname }, 'Sign in again'));
      return;
    }
    showSilence(error.message);
  } finally {
    clearTimeout(late);
  }
  isAsking = false;
  refreshIn(search === banSearch() ? REFRESH_MS : 0);
}

document.addEventListener('click', ({ target }) => {
  if (target.matches('.copy')) copyRule(target);
  if (target.matches('.more')) {
    target.ariaExpanded = target.ariaExpanded !== 'true';
    showSections();
  }
});
document.addEventListener('visibilitychange', () => refreshIn(0));
find('#bans input').addEventListener('input', () => refreshIn(TYPING_MS));
refresh();
