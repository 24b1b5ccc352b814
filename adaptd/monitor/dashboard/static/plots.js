// The set's plots and its parameters' rows. history.py sets the order of a track's columns.

import { COLORS, Chart } from "./chart.js";
import { byId, count, duration, element, fill, number, write } from "./dom.js";

const charts = new Set();
let shown = null; // what was last drawn
let pointer = null; // where the mouse is on the time axis, from 0 to 1

function chart(title, options = {}) {
  const made = new Chart(title, { ...options, pointed: (share) => ((pointer = share), readOut()) });
  charts.add(made);
  return made;
}

function swatch(index) {
  const made = element("span", "status");
  made.style.setProperty("--tone", COLORS[index]);
  return made;
}

function overviewChart(title, first, names, options) {
  const made = chart(title, { log: true, ...options });
  const keys = names.map((_, index) => made.caption.appendChild(element("span", "key", swatch(index))).firstChild);
  byId("overview").append(element("div", "card", made.node));
  return { chart: made, first, names, keys, format: options?.label ?? ((value) => number(value, 3)) };
}

const overview = [
  overviewChart("Loss", 0, [""], { namesActions: true }),
  overviewChart("Norms", 1, ["gradient", "step"]),
  overviewChart("Publishing lateness", 3, ["p50", "p99"], { label: duration }),
];

// Rows are kept for reuse, since a Bokeh plot is slow to make.
const rows = [];

function paramRow() {
  const row = {
    name: element("h3"), about: element("p"), flags: element("div", "flags"), readings: element("div"),
    values: chart("Value", { namesActions: true }), rates: chart("Effective learning rate", { log: true }),
  };
  const about = element("div", "about", row.name, row.about, row.readings, row.flags);
  row.node = byId("params").appendChild(element("div", "param card", about, row.values.node, row.rates.node));
  return row;
}

// The part of a track that is on the time axis, with the point before it so that lines reach the edge.
function cut([times, ...columns], now, seconds) {
  const inside = times.findIndex((time) => time >= now - seconds);
  const from = Math.max(0, (inside < 0 ? times.length : inside) - 1);
  return { x: Float64Array.from(times.slice(from), (time) => time - now), columns: columns.map((c) => c.slice(from)) };
}

export function drawPlots(set, tracks, now, { seconds, fit }) {
  const actions = set.events.map((event) => ({ x: event.at - now, action: event.action })).filter(({ x }) => x > -seconds);
  const whole = cut(tracks.get(set.track.id), now, seconds);
  for (const { chart, first, names } of overview) {
    const lines = whole.columns.slice(first, first + names.length);
    // A loss can be negative, as a reward's is.
    chart.draw({ x: whole.x, lines, seconds, actions, log: !lines[0].some((y) => y < 0) });
  }
  while (rows.length < set.params.length) rows.push(paramRow());
  rows.forEach((row, index) => (row.node.hidden = index >= set.params.length));
  const params = set.params.map((param, index) => {
    const { x, columns } = cut(tracks.get(param.track.id), now, seconds);
    const size = columns.length / 4;
    const [values, rates, lows, highs] = [0, 1, 2, 3].map((part) => columns.slice(part * size, (part + 1) * size));
    const bounds = [...distinct(lows), ...distinct(highs)];
    describe(rows[index], param);
    rows[index].values.draw({ x, lines: values, bounds, fitBounds: fit === "bounds", seconds, actions });
    rows[index].rates.draw({ x, lines: rates, seconds, actions });
    return { x, values, rates, labels: param.labels };
  });
  shown = { whole, params, seconds };
  readOut();
}

const distinct = (lines) => lines.filter((line, at) => !at || line.some((y, row) => !Object.is(y, lines[at - 1][row])));

function describe(row, param) {
  write(row.name, param.name);
  const size = param.shape.length ? `${param.shape.map(count).join(" × ")} elements${param.sampled ? ", sampled" : ""} · ` : "";
  const bound = (value, infinite) => (value === undefined ? infinite : number(value));
  write(row.about, `${size}${bound(param.low, "−∞")}\u00a0to\u00a0${bound(param.high, "∞")} ${param.unit ?? ""}`);
  write(row.values.title, param.unit ? `Value, ${param.unit}` : "Value");
  const share = (part, what) => part >= 0.005 && [`${Math.round(part * 100)}% ${what}`, "warning"];
  const flags = [param.frozen && ["frozen", "info"], share(param.at_bound, "at a bound"), share(param.at_rate, "rate-limited")];
  fill(row.flags, flags.filter(Boolean), () => element("span"), (node, [text, tone]) => write(node, text, `badge ${tone}`));
}

// The numbers beside the plots are those under the mouse, or else the newest.
function readOut() {
  if (!shown) return;
  const time = pointer === null ? Infinity : (pointer - 1) * shown.seconds;
  const rowAt = (x) => x.findLastIndex((each) => each <= time);
  for (const each of charts) each.point(pointer, shown.seconds);
  const at = rowAt(shown.whole.x);
  for (const { first, names, keys, format } of overview) {
    keys.forEach((key, index) => write(key, `${names[index]} ${format(shown.whole.columns[first + index][at])}`));
  }
  shown.params.forEach(({ x, values, rates, labels }, index) => {
    const at = rowAt(x);
    const cells = labels.map((label, line) => [label, number(values[line][at], 5), number(rates[line][at], 3)]);
    let made = rows[index].readings.children.length;
    const make = () => element("div", "reading", made++ ? swatch(made - 2) : element("span"), element("span"), element("span"));
    fill(rows[index].readings, [["", "value", "effective lr"], ...cells], make, (node, texts) =>
      texts.forEach((text, cell) => write(node.children[cell], text)),
    );
  });
}
