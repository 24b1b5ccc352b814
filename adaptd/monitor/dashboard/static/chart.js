// One plot against "seconds ago". Bokeh is given numbers only: it reads some text as HTML or TeX.

import { element, number } from "./dom.js";

const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const BORDER = { left: 62, right: 16 };
const NAME_PIXELS = 60;
const EXTREME = 1e300; // past this, or its inverse, an axis's own arithmetic overflows
const TICK_SECONDS = { 30: 10, 120: 30, 600: 120 };

Bokeh.set_log_level("warn");

export const COLORS = theme("lines").split(/\s+/);

export const ago = (seconds) =>
  seconds > -0.05 ? "now" : seconds % 60 ? `−${number(-seconds, 3)} s` : `−${-seconds / 60} min`;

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
  const room = Math.max((high - low) * 0.06, Math.abs(high) * 1e-5) || 1;
  const step = 2 ** Math.floor(Math.log2(room));
  return [Math.floor((low - room) / step) * step, Math.ceil((high + 3 * room) / step) * step]; // room for names
}

// At most five powers of ten.
function decades(start, end) {
  const [first, last] = [Math.ceil(Math.log10(start)), Math.floor(Math.log10(end))];
  const stride = Math.ceil((last - first) / 4);
  return Array.from({ length: Math.floor((last - first) / stride) + 1 }, (_, n) => Number(`1e${last - n * stride}`));
}

// Of actions that are less than `apart` seconds apart, only the newest is named.
function names(actions, apart) {
  let free = Infinity;
  const name = ({ x, action }) => {
    if (x > free) return "";
    free = x - apart;
    return action;
  };
  return actions.toReversed().map(name).reverse();
}

export class Chart {
  constructor(title, { log = false, namesActions = false, label = (y) => number(y, 6), pointed }) {
    Object.assign(this, { log, namesActions, label, visible: false, figures: new Map() });
    this.title = element("h3", "", title);
    this.caption = element("div", "caption", this.title);
    this.cursor = element("div", "cursor", element("span"));
    this.cursor.hidden = true;
    this.plot = element("div", "plot", this.cursor);
    this.node = element("div", "chart", this.caption, this.plot);
    this.plot.onpointermove = (event) => {
      const { left, width } = this.plot.getBoundingClientRect();
      const share = (event.clientX - left - BORDER.left) / (width - BORDER.left - BORDER.right);
      pointed(share >= 0 && share <= 1 ? share : null);
    };
    this.plot.onpointerleave = () => pointed(null);
    // Plots out of sight are not drawn.
    new IntersectionObserver((entries) => {
      this.visible = entries.at(-1).isIntersecting;
      this.width = entries.at(-1).boundingClientRect.width - BORDER.left - BORDER.right;
      if (this.scene) this.draw(this.scene);
    }).observe(this.plot);
  }

  // `share` runs from 0 at the left edge of the time axis to 1 at "now".
  point(share, seconds) {
    this.cursor.hidden = share === null;
    if (share === null) return;
    this.cursor.style.left = `calc(${BORDER.left}px + ${share} * (100% - ${BORDER.left + BORDER.right}px))`;
    this.cursor.firstChild.textContent = ago(Math.round((share - 1) * seconds * 10) / 10);
  }

  // `bounds` are a lower and an upper line; `log` overrides the axis for data that a log axis cannot show.
  draw(scene) {
    this.scene = scene;
    if (!this.visible) return;
    const { x, lines, seconds, actions, bounds = [], fitBounds = false, log = this.log } = scene;
    if (!this.figures.has(log)) this.figures.set(log, this.build(log));
    for (const [kind, { holder }] of this.figures) holder.hidden = kind !== log;
    const { figure, sources } = this.figures.get(log);
    const drawable = (line) => Float64Array.from(line, (y) => (y < EXTREME && y > (log ? 1 / EXTREME : -EXTREME) ? y : NaN));
    const [ys, limits] = [lines.map(drawable), bounds.map(drawable)];
    const [start, end] = span(fitBounds ? [...ys, ...limits] : ys, log);
    if (figure.x_range.start !== -seconds) {
      const ticks = Array.from({ length: seconds / TICK_SECONDS[seconds] + 1 }, (_, n) => -n * TICK_SECONDS[seconds]);
      figure.x_range.start = -seconds;
      figure.xaxes[0].ticker.ticks = ticks;
    }
    if (log && (figure.y_range.start !== start || figure.y_range.end !== end)) {
      figure.yaxes[0].ticker.ticks = decades(start, end);
    }
    figure.y_range.setv({ start, end });
    sources.lines.data = { xs: ys.map(() => x), ys, color: ys.map((_, index) => COLORS[index % COLORS.length]) };
    sources.bounds.data = { xs: limits.map(() => x), ys: limits };
    const text = this.namesActions ? names(actions, (seconds * NAME_PIXELS) / this.width) : actions.map(() => "");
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
    for (const [axis, label] of [[figure.xaxes[0], ago], [figure.yaxes[0], this.label]]) {
      const formatter = new Bokeh.BasicTickFormatter();
      formatter.doFormat = (ticks) => ticks.map(label);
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
    const sources = { lines: source("xs", "ys", "color"), bounds: source("xs", "ys"), actions: source("x", "y", "text") };
    const [xs, ys, x, y] = ["xs", "ys", "x", "y"].map((field) => ({ field }));
    figure.multi_line({ xs, ys, source: sources.bounds, line_color: theme("error"), line_dash: { value: [5, 4] }, line_alpha: 0.7 });
    figure.vspan(x, { source: sources.actions, line_color: theme("action"), line_dash: { value: [3, 3] } });
    figure.multi_line({
      xs, ys, source: sources.lines, line_color: { field: "color" }, line_width: 1.6, line_join: "round",
    });
    figure.text({
      x, y, text: { field: "text" }, source: sources.actions, text_color: theme("action"), text_font_size: "11px",
      text_align: "right", text_baseline: "top", x_offset: -4, y_offset: 2,
    });
    const holder = element("div", "canvas");
    this.plot.prepend(holder);
    Bokeh.Plotting.show(figure, holder);
    return { figure, sources, holder };
  }
}
