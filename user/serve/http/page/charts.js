// The last hour of each layer, and its rates now.
/* global Chart */
import { figure, find, update } from './dom.js';
import { clock, compact } from './format.js';

const SHORTEST_CHART_MS = 60000;
const SERIES = {
  packets: { allowed: 'Passed', refused: 'Dropped', would_refuse: 'Would drop' },
  requests: { allowed: 'Allowed', refused: 'Refused', would_refuse: 'Would refuse' },
};

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Ticks fall on round times of the clock.
function placeTicks(axis) {
  const room = Math.max(2, Math.floor(axis.chart.width / 100));
  const step = 1000 * [15, 30, 60, 120, 300, 600, 900, 1800, 3600]
    .find((seconds) => axis.max - axis.min <= 1000 * seconds * room);
  axis.ticks = [];
  for (let value = Math.ceil(axis.min / step) * step; value <= axis.max; value += step) {
    axis.ticks.push({ value });
  }
}

function makeChart(layer) {
  const datasets = Object.entries(SERIES[layer]).map(([series, label]) => ({
    series,
    label,
    data: [],
    fill: true,
    borderWidth: 1.5,
    pointRadius: 0,
    borderColor: () => colour(series),
    backgroundColor: () => `${colour(series)}22`,
  }));
  const ticks = { color: () => colour('muted'), maxRotation: 0 };
  const timeLabel = (time, _, all) => clock(time, all.some(({ value }) => value % 60000));

  return new Chart(find(`#${layer} canvas`), {
    type: 'line',
    data: { datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: 'index', intersect: false },
      scales: {
        x: {
          type: 'linear',
          afterBuildTicks: placeTicks,
          grid: { display: false, drawBorder: false },
          ticks: { ...ticks, callback: timeLabel },
        },
        y: {
          min: 0,
          suggestedMax: 1,
          grid: { color: () => colour('line'), drawBorder: false },
          ticks: { ...ticks, maxTicksLimit: 5, callback: (value) => compact(value) },
        },
      },
      plugins: {
        legend: { display: false },
        tooltip: {
          callbacks: {
            title: ([item]) => clock(item.parsed.x, true),
            label: (item) => `${item.dataset.label}: ${compact(item.parsed.y)}/s`,
          },
        },
      },
    },
  });
}

// The step under way is too short to give a steady rate, so it is joined to the one before.
function points(counts, { step, elapsed }, now) {
  const last = counts.length - 1;
  const finished = counts.slice(0, -1).map((count, i) => (
    { x: now - 1000 * (elapsed + step * (last - 1 - i)), y: count / step }));
  const seconds = last ? step + elapsed : Math.max(elapsed, 1);
  const all = [...finished, { x: now, y: (counts[last] + (counts[last - 1] ?? 0)) / seconds }];
  return [{ x: now - 1000 * (elapsed + step * last), y: all[0].y }, ...all];
}

function showLayer(layer, history, moreFigures) {
  const chart = Chart.getChart(find(`#${layer} canvas`)) ?? makeChart(layer);
  const now = Date.now();
  const { datasets } = chart.data;

  for (const dataset of datasets) {
    dataset.data = points(history[layer][dataset.series], history, now);
    dataset.hidden = dataset.series === 'would_refuse' && !dataset.data.some(({ y }) => y);
  }
  chart.options.scales.x.min = Math.min(datasets[0].data[0].x, now - SHORTEST_CHART_MS);
  chart.options.scales.x.max = now;
  chart.update();
  update(find(`#${layer} .figures`),
    ...datasets.filter(({ hidden }) => !hidden)
      .map(({ label, data, series }) => figure(label, compact(data.at(-1).y), series)),
    ...moreFigures);
}

function ticketFigures({ issued, settled, repeated, refused }) {
  return [
    issued && figure('Tickets in all', compact(issued), 'muted'),
    (issued || settled) && figure('Settled', compact(settled), 'muted'),
    repeated && figure('Twice or late', compact(repeated), 'would_refuse'),
    refused && figure('Not valid', compact(refused), 'refused'),
  ];
}

export function showCharts({ interfaces, requests, decisions, history, table, tickets }) {
  const fill = table && `${Math.round(100 * table.used / table.capacity)}%`;

  find('#packets').hidden = interfaces.length === 0;
  find('#requests').hidden = interfaces.length > 0 && !(requests.length || decisions.allowed || decisions.denied);
  showLayer('packets', history, [fill && figure('Table in use', fill, 'muted')]);
  showLayer('requests', history, ticketFigures(tickets));
}
