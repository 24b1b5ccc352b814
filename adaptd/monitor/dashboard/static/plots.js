// The set's plots and its parameters' rows. monitor/tracks.py sets the order of a track's columns.

import { Chart, ago } from "./chart.js";
import { byId, count, duration, element, fill, number, write } from "./dom.js";
import { KEPT_SECONDS } from "./feed.js";
import { withSaves } from "./saves.js";

const PARAM_COLUMNS = ["values", "rates", "lows", "highs", "stds", "candidates"];
const BAND_STDS = 2;
const ROW_SECONDS = 0.25; // how long a row's numbers hold if a gap follows it
const SILENCE_SECONDS = 2;

const charts = new Set();
let shown = null; // what was last drawn
let pointer = null; // where the mouse or the last tap is on the time axis, from 0 to 1

function point(share) {
  pointer = share;
  readOut();
}

// A finger cannot leave a plot as a mouse does, so a tap elsewhere ends the reading.
document.addEventListener("pointerdown", ({ target }) => target.closest(".plot") || point(null));

function chart(title, options = {}) {
  const made = new Chart(title, { ...options, pointed: point });
  charts.add(made);
  return made;
}

function swatch(index) {
  const made = element("span", "status");
  made.style.setProperty("--tone", `var(--line-${index})`);
  return made;
}

function overviewChart(title, first, options) {
  const made = chart(title, { log: true, ...options });
  const keys = [0, 1].map((index) => made.caption.appendChild(element("span", "key", swatch(index))));
  byId("overview").append(element("div", "card", made.node));
  return { chart: made, first, keys, format: options?.label ?? ((value) => number(value, 3)) };
}

const overview = [
  overviewChart("Loss", 0, { namesActions: true }),
  overviewChart("Norms", 2),
  overviewChart("Lateness", 4, { label: duration }),
];
const meanLoss = overview[0].chart.caption.appendChild(element("span", "mean"));
const lineNames = (set) => [set.shadow ? ["live", "candidate"] : [""], ["gradient", "step"], ["p50", "p99"]];

// Rows are kept for reuse, since a Bokeh plot is slow to make.
const rows = [];

function paramRow() {
  const row = {
    name: element("h3"), about: element("p"), flags: element("div", "flags"), readings: element("table", "readings"),
    values: chart("", { namesActions: true }), stds: chart("", { log: true }), rates: chart("Effective learning rate", { log: true }),
  };
  const about = element("div", "about", row.name, row.about, row.readings, row.flags);
  row.node = byId("params").appendChild(element("div", "param card", about, row.values.node, element("div", "beside", row.stds.node, row.rates.node)));
  return row;
}

// The part of a track that is on the time axis, with the point before it so that lines reach the edge.
function cut([times, ...columns], now, seconds) {
  const inside = times.findIndex((time) => time >= now - seconds);
  const from = Math.max(0, (inside < 0 ? times.length : inside) - 1);
  return { x: Float64Array.from(times.slice(from), (time) => time - now), columns: columns.map((c) => c.slice(from)) };
}

// Beyond what telemetry holds, the parameters are drawn from `saves`, and the set's own plots stay at its length.
export function drawPlots({ set, tracks, now, state }, view, saves) {
  const seconds = Number(view.seconds), liveSeconds = Math.min(seconds, KEPT_SECONDS), isLong = seconds > liveSeconds;
  const events = set.events.map((event) => ({ x: event.at - now, action: event.action }));
  const [actions, liveActions] = [seconds, liveSeconds].map((span) => events.filter(({ x }) => x > -span));
  const whole = cut(tracks.get(set.track.id), now, liveSeconds);
  const means = [set.mean_loss, ...(set.shadow ? [set.mean_candidate_loss] : [])];
  write(meanLoss, `10 s mean ${means.map((mean) => number(state === "live" ? mean : NaN, 3)).join(" and ")}`);
  const names = lineNames(set);
  overview.forEach(({ chart, first }, index) => {
    const lines = whole.columns.slice(first, first + names[index].length);
    // A loss can be negative, as a reward's is.
    chart.draw({ x: whole.x, lines, seconds: liveSeconds, actions: liveActions, log: !lines.flat().some((y) => y < 0) });
  });
  while (rows.length < set.params.length) rows.push(paramRow());
  rows.forEach((row, index) => (row.node.hidden = index >= set.params.length));
  const params = set.params.map((param, index) => {
    const { x: liveX, columns } = cut(tracks.get(param.track.id), now, liveSeconds);
    const size = param.labels.length;
    const live = { x: liveX, past: Object.fromEntries(PARAM_COLUMNS.map((key, part) => [key, columns.slice(part * size, (part + 1) * size)])) };
    const { x, past } = isLong ? withSaves(live, saves, param.name, now) : live;
    describe(rows[index], param, isLong);
    rows[index].values.draw({
      x, seconds, actions, lines: past.values, dotted: past.candidates, bands: param.summarised ? [] : bandsOf(past),
      bounds: [...boundLines(past.lows), ...boundLines(past.highs)], fitBounds: view.fit === "bounds",
    });
    for (const key of ["stds", "rates"]) rows[index][key].draw({ x, seconds, actions, lines: past[key] });
    return { ...param, past, x };
  });
  // How long the newest row's numbers count as current.
  const patience = state === "live" ? set.interval + SILENCE_SECONDS : ROW_SECONDS;
  shown = { whole, names, params, seconds, liveSeconds, patience };
  readOut();
}

// The std is that of what has been learned, which in a shadow set is the candidate.
function bandsOf({ values, candidates, stds, lows, highs }) {
  return stds.map((spread, line) => {
    const centre = (row) => (Number.isNaN(candidates[line][row]) ? values : candidates)[line][row];
    return [
      spread.map((std, row) => Math.max(centre(row) - BAND_STDS * std, lows[line][row])),
      spread.map((std, row) => Math.min(centre(row) + BAND_STDS * std, highs[line][row])),
    ];
  });
}

// One line where the elements share the bound, and otherwise one in each element's colour.
function boundLines(lines) {
  const shared = lines.every((line) => line.every((y, row) => Object.is(y, lines[0][row])));
  return shared ? [{ ys: lines[0] }] : lines.map((ys, line) => ({ ys, line }));
}

// JSON has null for an infinite bound.
const range = (low, high) => `${low === null ? "−∞" : number(low, 6)}\u00a0to\u00a0${high === null ? "∞" : number(high, 6)}`;
const sharesBounds = ({ lows, highs }) => new Set(lows).size === 1 && new Set(highs).size === 1;

function describe(row, param, isLong) {
  const { lows, highs, labels, unit } = param;
  write(row.name, param.name);
  const size = param.shape.length && `${param.shape.map(count).join(" × ")} element${labels.length > 1 ? "s" : ""}${param.sampled ? ", sampled" : ""}`;
  const bounds = sharesBounds(param) ? range(lows[0], highs[0]) : param.summarised ? `bounds differ, within ${range(lows[0], highs.at(-1))}` : "";
  write(row.about, [size, `${bounds} ${unit ?? ""}`.trim()].filter(Boolean).join(" · "));
  const band = param.has_std && !param.summarised ? ` ± ${BAND_STDS} std` : "";
  const inUnit = unit ? `, ${unit}` : "";
  write(row.values.title, `Value${param.has_candidate ? " and candidate (dotted)" : ""}${band}${inUnit}`);
  write(row.stds.title, `Standard deviation${inUnit}`);
  row.stds.node.hidden = !param.has_std;
  row.rates.node.hidden = isLong; // saves do not hold it
  const share = (part, what) => part >= 0.005 && [`${Math.round(part * 100)}% ${what}`, "warning"];
  const unknown = labels.filter((_, line) => param.unidentified[line]);
  const which = unknown.length === labels.length ? "" : param.summarised ? "in part " : `${unknown.join(" ")} `;
  const flags = [
    param.alarm && ["outside its alarm", "error"],
    param.frozen_count > 0 && [param.frozen ? "frozen" : `${count(param.frozen_count)} frozen`, "info"],
    unknown.length > 0 && [`${which}not identified`, "info"],
    share(param.at_bound, "at a bound"), share(param.at_rate, "rate-limited"),
  ];
  fill(row.flags, flags.filter(Boolean), () => element("span"), (node, [text, tone]) => write(node, text, `badge ${tone}`));
}

// Gives a function from a column to its number at `time`, which is NaN in a gap.
function reader(x, time) {
  const row = x.findLastIndex((each) => each <= time);
  const age = time - x[row];
  const ended = (column) => (row === x.length - 1 ? age > shown.patience : age > ROW_SECONDS && Number.isNaN(column[row + 1]));
  return (column) => (row < 0 || ended(column) ? NaN : column[row]);
}

// The numbers beside the plots are those under the pointer, or else the newest.
function readOut() {
  if (!shown) return;
  const [time, liveTime] = [shown.seconds, shown.liveSeconds].map((span) => (pointer === null ? 0 : (pointer - 1) * span));
  const [when, liveWhen] = [time, liveTime].map((each) => (pointer === null ? "" : ago(Math.round(each * 10) / 10)));
  for (const each of charts) each.point(pointer, when);
  const read = reader(shown.whole.x, liveTime);
  overview.forEach(({ chart, first, keys, format }, index) => {
    chart.point(pointer, liveWhen);
    keys.forEach((key, line) => {
      key.hidden = line >= shown.names[index].length;
      if (!key.hidden) write(key.firstChild, `${shown.names[index][line]} ${format(read(shown.whole.columns[first + line]))}`);
    });
  });
  shown.params.forEach((param, index) => showReadings(rows[index].readings, param, reader(param.x, time), when));
}

function showReadings(table, param, read, when) {
  const columns = [
    [when, (line) => param.labels[line]],
    ["value", (line) => number(read(param.past.values[line]), 5)],
    param.has_candidate && ["candidate", (line) => number(read(param.past.candidates[line]), 5)],
    param.has_std && ["std", (line) => number(read(param.past.stds[line]), 2)],
    ["eff. lr", (line) => number(read(param.past.rates[line]), 3)],
  ].filter(Boolean);
  const across = columns.length;
  table.style.setProperty("--columns", across);
  // Each element's own bounds get a line below its numbers, since the card has no room for another column.
  if (!sharesBounds(param) && !param.summarised) columns.push(["", (line) => `bounds ${range(param.lows[line], param.highs[line])}`]);
  const texts = [columns.map(([title]) => title), ...param.labels.map((_, line) => columns.map(([, text]) => text(line)))];
  const make = () => element("tr", "reading", element("td", "", table.children.length ? swatch(table.children.length - 1) : element("span")));
  fill(table, texts, make, (row, cells) =>
    fill(row, cells, () => element("td", "", element("span")), (cell, text, column) => {
      write(cell.firstChild, text);
      cell.className = column < across ? "" : "bounds";
    }),
  );
}
