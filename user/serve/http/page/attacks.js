// Attacks, each with its fingerprints as rules to paste.
import { code, element, figure, find, update } from './dom.js';
import { bitRate, compact, dateAndClock, dotted, duration, percent } from './format.js';

// An attack leads the page while it runs, and for so many seconds after.
const RECENT = 3600;

function usualWords({ usual_share: share }) {
  if (share === null) return 'no usual traffic was seen to compare it with';
  return `fits ${share ? percent(share) : 'none'} of the usual traffic there`;
}

function fingerprintView(fingerprint) {
  return element('div', { class: 'fingerprint', 'data-key': fingerprint.text },
    code(`- ${fingerprint.rule}`),
    element('button', { class: 'copy', type: 'button' }, 'Copy'),
    element('small', {}, dotted(`${compact(fingerprint.packets)} packets`, usualWords(fingerprint))));
}

function attackView(attack, now) {
  const { id, running, fingerprints } = attack;
  const when = running ? `running for ${duration(attack.seconds)}`
    : `lasted ${attack.interrupted ? 'at least ' : ''}${duration(attack.seconds)}, `
      + `ended ${duration(now - attack.end)} ago`;

  return element('article', { 'data-key': id },
    element('div', {},
      element('h3', { class: running ? 'refused' : '' }, `Attack ${id} on ${attack.targets.join(', ')}`),
      element('p', { class: 'muted' }, dotted(dateAndClock(1000 * attack.start), when)),
      element('dl', { class: 'figures' },
        figure('Peak packets/s', compact(attack.peak_packets_per_second)),
        figure('Peak traffic', bitRate(attack.peak_bits_per_second)),
        figure('Got through', percent(attack.passed_packets / Math.max(attack.packets, 1))))),
    element('div', {},
      element('p', { class: 'muted' }, ...(fingerprints.length
        ? ['Its fingerprint, for ', code("rateweir rule add '…'"), ' or the top of ', code('packets:')]
        : ['No fingerprint: no header value sets it apart from real clients.'])),
      ...fingerprints.map(fingerprintView)));
}

export function showAttacks({ attacks, now }) {
  const [section, more] = [find('#attacks'), find('#attacks .more')];
  const isOpen = more.ariaExpanded === 'true';

  section.hidden = attacks.length === 0;
  section.classList.toggle('past', !attacks.some(({ running, end }) => running || now - end < RECENT));
  update(find('#attacks .list'), ...(isOpen ? attacks : attacks.slice(0, 1)).map((one) => attackView(one, now)));
  more.hidden = attacks.length <= 1;
  update(more, isOpen ? 'Show fewer' : `Show ${attacks.length - 1} earlier`);
}

// The selection shows what was copied, and is there to copy by hand if the page has no clipboard.
export function copyRule(button) {
  const rule = button.previousElementSibling;

  document.getSelection().selectAllChildren(rule);
  navigator.clipboard?.writeText(rule.textContent);
}
