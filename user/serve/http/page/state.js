// The header, which stays in view: how the daemon is, and whatever needs attention.
import { code, element, find, update } from './dom.js';
import { bitRate, compact, duration } from './format.js';

const DIGEST_DIGITS = 12;

const item = (tone, ...content) => element('li', { class: tone }, ...content);
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function attackNotice({ targets, seconds, peak_packets_per_second: packets, peak_bits_per_second: bits }) {
  return item('refused', `Under attack for ${duration(seconds)} on ${targets.join(', ')}, `
    + `with up to ${compact(packets)} packets/s (${bitRate(bits)}).`);
}

// The gravest first, each after the word that sums the daemon up if it is the first.
function concerns({ attacks, health, reloads, now, reverted, reverts_in: revertsIn, dry_run: isDry }) {
  const problems = health.problems.map((problem) => (health.status === 'failing'
    ? ['Failing', item('refused', sentence(problem))]
    : ['Degraded', item('would_refuse', sentence(problem))]));
  const attack = attacks.find(({ running }) => running);
  const underAttack = attack && ['Under attack', attackNotice(attack)];

  return [
    ...(health.status === 'failing' ? [...problems, underAttack] : [underAttack, ...problems]),
    revertsIn !== null && ['On trial', item('would_refuse',
      `The policy is on trial, and is undone in ${duration(revertsIn)} unless you run `, code('rateweir confirm'), '.')],
    !reloads.last_succeeded && ['Reload refused', item('would_refuse',
      `The last reload was refused ${duration(now - reloads.last_refused_at)} ago, so the earlier `
      + 'policy is in force. ', code('rateweir status'), ' says why.')],
    reverted && ['Trial undone', item('would_refuse',
      'The last trial was undone, so the policy file may not be what is in force.')],
    isDry && ['Dry run', item('would_refuse', 'Dry run: refusals are counted, and nothing is refused.')],
  ].filter(Boolean);
}

function showSummary(word, tone, notices) {
  document.title = `${word} · Rateweir`;
  update(find('#state'), element('span', { class: `pill ${tone}` }, `● ${word}`));
  update(find('#notices'), ...notices);
}

export function showState(data) {
  const all = concerns(data);
  const [word, gravest] = all[0] ?? ['Healthy'];
  const filtered = data.interfaces.filter((link) => link.program_id);

  find('main').classList.remove('stale');
  showSummary(word, gravest?.className ?? 'good', all.map(([, notice]) => notice));
  update(find('#version'), data.version);
  update(find('#facts'),
    ...filtered.map((link) => item('', `${link.name} · ${link.mode}`)),
    !data.interfaces.length && item('', 'Requests only'),
    element('li', { title: `SHA-256 ${data.digest}` }, 'Policy ', code(data.digest.slice(0, DIGEST_DIGITS))));
}

// Whatever else is on the page is then out of date.
export function showTrouble(word, ...explanation) {
  find('main').classList.add('stale');
  showSummary(word, 'refused', [item('refused', ...explanation)]);
}
