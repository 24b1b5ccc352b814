// Text reaches the page only through `textContent`, so no name can become markup.

export const NOT_MEASURED = "–";

export const byId = (id) => document.getElementById(id);

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// Leaves an unchanged node alone, which keeps the reader's selection and spares a layout.
export function write(node, text, className = node.className) {
  if (node.textContent !== text) node.textContent = text;
  if (node.className !== className) node.className = className;
}

export const parts = (tag, className, ...tags) => () => element(tag, className, ...tags.map((each) => element(each)));
export const writeAll = (node, ...texts) => texts.forEach((text, index) => write(node.children[index], text));

// The class that colours a set or a finding.
export const toneOf = ({ urgency = 0, activity }) =>
  [{ learning: "good", idle: "", tripped: "error" }[activity] ?? "info", "warning", "error"][urgency];

// Gives `parent` one child for each item, reusing those it has.
export function fill(parent, items, make, update) {
  while (parent.children.length > items.length) parent.lastChild.remove();
  items.forEach((item, index) => update(parent.children[index] ?? parent.appendChild(make()), item, index));
}

export function number(value, digits = 4) {
  if (!Number.isFinite(value)) return NOT_MEASURED;
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e6)) return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  return size >= 10 ** (digits - 1) ? count(value) : String(Number(value.toPrecision(digits)));
}

export const count = (value) => (Number.isFinite(value) ? Math.round(value).toLocaleString("en-US") : NOT_MEASURED);

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return NOT_MEASURED;
  if (seconds < 1e-3) return `${number(seconds * 1e6, 3)} µs`;
  if (seconds < 1) return `${number(seconds * 1e3, 3)} ms`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

// With the date, unless that is today's.
export function clockTime(unixSeconds) {
  const moment = new Date(unixSeconds * 1000);
  const day = moment.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return moment.toLocaleString("en-GB", { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit" });
}

export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
