// What each rule has done, the busy ones first; and the live rules.
import { find, update } from './dom.js';
import { dotted, duration, whole } from './format.js';
import { name, number, refusals, row, showTable } from './table.js';

const LATELY_MS = 60000;

// By rule: its refusals when last seen, and when they last grew.
let seen = new Map();

const packetRule = (rule, title = rule.name) => ({
  title,
  layer: 'packets',
  isDry: rule.dry_run,
  allowed: rule.passed,
  refused: rule.dry_run ? 0 : rule.dropped,
  wouldRefuse: rule.dry_run ? rule.dropped : 0,
});

const requestRule = (rule) => ({
  title: rule.name,
  layer: 'requests',
  isDry: rule.dry_run,
  allowed: rule.allowed,
  refused: rule.denied,
  wouldRefuse: rule.would_deny,
});

const isUsed = (rule) => rule.allowed + rule.refused + rule.wouldRefuse > 0;

function allRules({ packets, builtin, requests, decisions, dry_run: isDry }) {
  const byAddress = (title, counter) => requestRule({
    name: title,
    dry_run: isDry,
    allowed: 0,
    denied: decisions[counter] - decisions[`dry_${counter}`],
    would_deny: decisions[`dry_${counter}`],
  });

  return [
    ...packets.map((rule) => packetRule(rule)),
    ...requests.map(requestRule),
    ...[
      ...(builtin ?? []).map((rule) => packetRule(rule, `(${rule.name})`)),
      byAddress('(bans)', 'by_ban'),
      byAddress('(deny)', 'by_deny_list'),
      requestRule(decisions.throttle),
    ].filter(isUsed),
  ];
}

function withActivity(rule) {
  const key = dotted(rule.layer, rule.title);
  const count = rule.refused + rule.wouldRefuse;
  const before = seen.get(key) ?? { count, grewAt: 0 };
  const grewAt = count > before.count ? Date.now() : before.grewAt;

  return { ...rule, key, count, grewAt, isRefusing: Date.now() - grewAt < LATELY_MS };
}

const busiestFirst = (a, b) => (
  b.isRefusing - a.isRefusing || b.refused - a.refused || b.count - a.count || b.allowed - a.allowed);

// A rule that has been both enforced and in a dry run shows the other count underneath.
function refusalsOf({ isDry, refused, wouldRefuse }) {
  const [count, other, words] = isDry ? [wouldRefuse, refused, 'enforced'] : [refused, wouldRefuse, 'in a dry run'];
  return refusals(count, isDry, whole, other ? `and ${whole(other)} ${words}` : '');
}

function showLiveRules(rules) {
  find('#live').hidden = rules.length === 0;
  showTable('live', ['Rule', 'Dropped', 'Ends'], rules.map((rule) => row(rule.name,
    name(rule.rule, dotted(rule.name, rule.dry_run && 'dry run')),
    refusals(rule.dropped, rule.dry_run), number(`in ${duration(rule.expires_in)}`, 'muted'))));
}

export function showRules(data) {
  const rules = allRules(data).map(withActivity).sort(busiestFirst);
  const used = rules.filter(isUsed).length;

  seen = new Map(rules.map((rule) => [rule.key, rule]));
  update(find('#rules h2 small'), dotted('in all', used < rules.length && `${rules.length - used} unused`));
  showTable('rules', ['Rule', 'Allowed', 'Refused'], rules.map((rule) => row(rule.key,
    name(rule.title, dotted(rule.layer, rule.isDry && 'dry run')),
    number(whole(rule.allowed), rule.allowed ? '' : 'muted'), refusalsOf(rule))));
  showLiveRules(data.packets.filter(({ live }) => live));
}
