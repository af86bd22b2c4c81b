// Numbers, times and names, for people.

const compactFormat = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const wholeFormat = new Intl.NumberFormat('en');
const UNITS = [['d', 86400], ['h', 3600], ['min', 60], ['s', 1]];

export const compact = (number) => compactFormat.format(number);
export const whole = (number) => wholeFormat.format(number);
export const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
export const dotted = (...parts) => parts.filter(Boolean).join(' · ');

export function bitRate(bits) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bits, 1)) / 3), 4);
  return `${Number((bits / 1000 ** power).toPrecision(3))} ${['', 'k', 'M', 'G', 'T'][power]}bit/s`;
}

// In two units at most, rounded to the smaller: "3 d", "2 h 30 min", "45 s".
export function duration(seconds) {
  const largest = UNITS.findIndex(([, size]) => seconds >= size || size === 1);
  const [, precision] = UNITS[largest + 1] ?? UNITS[largest];
  let left = Math.round(Math.max(seconds, 0) / precision) * precision;

  return UNITS.flatMap(([unit, size]) => {
    const count = Math.floor(left / size);
    left -= count * size;
    return count ? `${count} ${unit}` : [];
  }).join(' ') || '0 s';
}

export function clock(time, withSeconds) {
  return new Date(time).toLocaleTimeString([], {
    hour: '2-digit', minute: '2-digit', second: withSeconds ? '2-digit' : undefined, hourCycle: 'h23',
  });
}

export const dateAndClock = (time) => (
  `${new Date(time).toLocaleDateString([], { month: 'short', day: 'numeric' })}, ${clock(time, true)}`);

// Control and formatting characters are spelled out, or one name could pass for another.
export const spelled = (name) => (
  name.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`));
