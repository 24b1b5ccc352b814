// One plot against "seconds ago". Bokeh is given numbers only: it reads some text as HTML or TeX.

import { element, number } from "./dom.js";

const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const BORDER = { left: 62, right: 16 };
const NAME_FONT = { size: 11, family: "sans-serif", gap: 10 }; // pixels
const EXTREME = 1e300; // past this, or its inverse, an axis's own arithmetic overflows
const LINE_COLORS = 8;
const HOUR = 3600, DAY = 24 * HOUR;
const TICK_SECONDS = { 30: 10, 120: 30, 600: 120, [DAY]: 6 * HOUR, [28 * DAY]: 7 * DAY, [360 * DAY]: 90 * DAY };

Bokeh.set_log_level("warn");

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${NAME_FONT.size}px ${NAME_FONT.family}` });

export function ago(seconds) {
  const [size, unit] = seconds < -DAY ? [DAY, "d"] : seconds < -HOUR ? [HOUR, "h"] : seconds % 60 ? [1, "s"] : [60, "min"];
  return seconds > -0.05 ? "now" : `−${number(-seconds / size, 3)} ${unit}`;
}

// The range that shows all of `lines`. It moves in steps, so that the axis does not tremble.
function span(lines, log) {
  let low = Infinity, high = -Infinity;
  for (const line of lines) {
    for (const y of line) {
      if (y < low) low = y;
      if (y > high) high = y;
    }
  }
  if (low > high) return log ? [0.1, 10] : [-1, 1];
  if (log) return [10 ** Math.floor(Math.log10(low) - 0.02) / 1.1, 10 ** Math.ceil(Math.log10(high) + 0.02) * 1.1];
  const room = Math.max((high - low) * 0.06, Math.abs(high) * 1e-4) || 1;
  const step = 2 ** Math.floor(Math.log2(room));
  return [Math.floor((low - room) / step) * step, Math.ceil((high + 3 * room) / step) * step]; // room for names
}

// The ticks of a log axis: powers of ten, with at most `gaps` between them.
function decades(start, end, gaps) {
  const [first, last] = [Math.ceil(Math.log10(start)), Math.floor(Math.log10(end))];
  const stride = Math.ceil((last - first) / gaps);
  return Array.from({ length: Math.floor((last - first) / stride) + 1 }, (_, n) => Number(`1e${last - n * stride}`));
}

// With as many digits as tell each tick from its neighbours.
function tickLabels(ticks) {
  const step = Math.abs(ticks[1] - ticks[0]) || 1;
  const digits = Math.ceil(Math.log10(Math.max(step, ...ticks.map(Math.abs)) / step)) + 2;
  return ticks.map((tick) => number(Math.abs(tick) < step / 1e3 ? 0 : tick, Math.min(Math.max(digits, 4), 15)));
}

// The label of each action, drawn left of its line. Where labels would overlap, the rarer action wins, then the newer.
function names(actions, seconds, width) {
  const times = {};
  for (const { action } of actions) times[action] = (times[action] ?? 0) + 1;
  const places = new Map();
  for (const each of actions.toSorted((a, b) => times[a.action] - times[b.action] || b.x - a.x)) {
    const end = (1 + each.x / seconds) * width;
    const start = end - ruler.measureText(each.action).width - NAME_FONT.gap;
    if (start >= 0 && [...places.values()].every((other) => end <= other.start || start >= other.end)) places.set(each, { start, end });
  }
  return actions.map((each) => (places.has(each) ? each.action : ""));
}

// The polygons between a lower and an upper line, one for each stretch without a gap.
function outlines(x, lows, highs) {
  const stretches = [[]];
  x.forEach((_, row) => (Number.isNaN(lows[row] + highs[row]) ? stretches.push([]) : stretches.at(-1).push(row)));
  return stretches.filter((rows) => rows.length > 1).map((rows) => {
    const back = rows.toReversed();
    return { xs: [...rows, ...back].map((row) => x[row]), ys: [...rows.map((row) => lows[row]), ...back.map((row) => highs[row])] };
  });
}

export class Chart {
  constructor(title, { log = false, namesActions = false, label = (y) => number(y), pointed }) {
    Object.assign(this, { log, namesActions, label, visible: false, figures: new Map() });
    this.title = element("h3", "", title);
    this.caption = element("div", "caption", this.title);
    this.cursor = element("div", "cursor", element("span"));
    this.cursor.hidden = true;
    this.plot = element("div", "plot", this.cursor);
    this.node = element("div", "chart", this.caption, this.plot);
    this.plot.onpointermove = this.plot.onpointerdown = (event) => {
      const share = 1 - (this.plot.getBoundingClientRect().right - BORDER.right - event.clientX) / this.width;
      pointed(share >= 0 && share <= 1 ? share : null);
    };
    this.plot.onpointerleave = (event) => event.pointerType === "touch" || pointed(null);
    this.plot.onpointercancel = () => pointed(null); // the finger is scrolling
    // Plots out of sight are not drawn.
    new IntersectionObserver((entries) => {
      this.visible = entries.at(-1).isIntersecting;
      if (this.scene) this.draw(this.scene);
    }).observe(this.plot);
    // A figure reads its colours only when it is built, so a new theme needs new figures.
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
      for (const { holder } of this.figures.values()) holder.remove();
      this.figures.clear();
      if (this.scene) this.draw(this.scene);
    });
  }

  // The time axis's width in pixels, which long tick labels reduce.
  get width() {
    return this.figure?.properties.inner_width.is_unset === false ? this.figure.inner_width : this.plot.clientWidth - BORDER.left - BORDER.right;
  }

  // `share` runs from 0 at the left edge of the time axis to 1 at "now".
  point(share, text) {
    this.cursor.hidden = share === null;
    if (share === null) return;
    this.cursor.style.right = `${BORDER.right + (1 - share) * this.width}px`;
    this.cursor.firstChild.textContent = text;
  }

  // `dotted` and `bands`, each a lower and an upper line, go with the `lines` of the same index.
  // `log` overrides the axis for data that a log axis cannot show.
  draw(scene) {
    this.scene = scene;
    if (!this.visible) return;
    const { x, lines, seconds, actions, dotted = [], bands = [], bounds = [], fitBounds = false, log = this.log } = scene;
    if (!this.figures.has(log)) this.figures.set(log, this.build(log));
    for (const [kind, { holder }] of this.figures) holder.hidden = kind !== log;
    const { figure, sources, colors } = this.figures.get(log);
    this.figure = figure;
    const drawable = (line) => Float64Array.from(line, (y) => (y < EXTREME && y > (log ? 1 / EXTREME : -EXTREME) ? y : NaN));
    const [ys, dots, limits] = [lines, dotted, bounds.map((bound) => bound.ys)].map((group) => group.map(drawable));
    // Only a band's newest width sets the range, since at first it can be as wide as the bounds.
    const edges = bands.flat().map((edge) => drawable(edge.slice(-1)));
    const [start, end] = span([...ys, ...dots, ...edges, ...(fitBounds ? limits : [])], log);
    if (figure.x_range.start !== -seconds) {
      const ticks = Array.from({ length: seconds / TICK_SECONDS[seconds] + 1 }, (_, n) => -n * TICK_SECONDS[seconds]);
      figure.x_range.start = -seconds;
      figure.xaxes[0].ticker.ticks = ticks;
    }
    if (log && (figure.y_range.start !== start || figure.y_range.end !== end)) {
      figure.yaxes[0].ticker.ticks = decades(start, end, this.plot.clientHeight < 120 ? 2 : 4);
    }
    figure.y_range.setv({ start, end });
    const curves = (group, color = colors.lines.slice(0, group.length)) => ({ xs: group.map(() => x), ys: group, color });
    sources.lines.data = curves(ys);
    sources.dotted.data = curves(dots);
    sources.bounds.data = curves(limits, bounds.map(({ line }) => colors.lines[line] ?? colors.bound));
    const inSight = (edge) => edge.map((y) => Math.min(Math.max(y, start), end));
    const patches = bands.flatMap((band, line) => outlines(x, ...band.map(inSight)).map((patch) => ({ ...patch, color: colors.lines[line] })));
    sources.bands.data = Object.fromEntries(["xs", "ys", "color"].map((key) => [key, patches.map((patch) => patch[key])]));
    const text = this.namesActions ? names(actions, seconds, this.width) : actions.map(() => "");
    sources.actions.data = { x: actions.map((action) => action.x), y: actions.map(() => end), text };
  }

  build(log) {
    const figure = Bokeh.Plotting.figure({
      sizing_mode: "stretch_both", tools: [], toolbar_location: null, context_menu: null,
      x_range: new Bokeh.Range1d({ start: -1, end: 0 }), y_range: new Bokeh.Range1d({ start: 0.1, end: 1 }),
      y_axis_type: log ? "log" : "linear",
      min_border_left: BORDER.left, min_border_right: BORDER.right, min_border_top: 6, min_border_bottom: 24,
      background_fill_color: null, border_fill_color: null, outline_line_color: theme("edge"),
    });
    const each = (label) => (ticks) => ticks.map((tick) => label(tick));
    for (const [axis, labels] of [[figure.xaxes[0], each(ago)], [figure.yaxes[0], log ? each(this.label) : tickLabels]]) {
      const formatter = new Bokeh.BasicTickFormatter();
      formatter.doFormat = labels;
      axis.setv({
        formatter, axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null, major_tick_out: 0,
        major_label_text_color: theme("faint"), major_label_text_font: getComputedStyle(document.body).fontFamily,
      });
    }
    figure.xaxes[0].ticker = figure.xgrids[0].ticker = new Bokeh.FixedTicker();
    figure.yaxes[0].ticker = figure.ygrids[0].ticker = log
      ? new Bokeh.FixedTicker()
      : new Bokeh.BasicTicker({ desired_num_ticks: 4 });
    for (const grid of figure.grids) grid.grid_line_color = theme("grid");
    const source = (...columns) => new Bokeh.ColumnDataSource({ data: Object.fromEntries(columns.map((c) => [c, []])) });
    const sources = Object.fromEntries(["bands", "bounds", "dotted", "lines"].map((name) => [name, source("xs", "ys", "color")]));
    sources.actions = source("x", "y", "text");
    const [xs, ys, x, y, color] = ["xs", "ys", "x", "y", "color"].map((field) => ({ field }));
    const line = { xs, ys, line_color: color, line_width: 1.6, line_join: "round" };
    figure.patches({ xs, ys, source: sources.bands, fill_color: color, fill_alpha: 0.16, line_color: null });
    figure.multi_line({ ...line, source: sources.bounds, line_width: 1, line_dash: { value: [5, 4] }, line_alpha: 0.7 });
    figure.vspan(x, { source: sources.actions, line_color: theme("action"), line_dash: { value: [3, 3] } });
    figure.multi_line({ ...line, source: sources.dotted, line_dash: { value: [2, 3] } });
    figure.multi_line({ ...line, source: sources.lines });
    figure.text({
      x, y, text: { field: "text" }, source: sources.actions, text_color: theme("action"),
      text_font: { value: NAME_FONT.family }, text_font_size: `${NAME_FONT.size}px`,
      text_align: "right", text_baseline: "top", x_offset: -4, y_offset: 2, background_fill_color: theme("card"), background_fill_alpha: 0.8,
    });
    const holder = element("div", "canvas");
    this.plot.prepend(holder);
    Bokeh.Plotting.show(figure, holder);
    const colors = { lines: Array.from({ length: LINE_COLORS }, (_, index) => theme(`line-${index}`)), bound: theme("error") };
    return { figure, sources, colors, holder };
  }
}
