// Everything on the page that is not a plot.

import { byId, count, duration, element, fill, number, words, write } from "./dom.js";

const MODE_TONES = { learning: "good", settling: "info", frozen: "info" };
const toneOf = (code) => (["guard_tripped", "store_failing", "refused"].includes(code) ? "error" : "warning");
const urgency = (codes) => (codes.some((code) => toneOf(code) === "error") ? 2 : codes.length ? 1 : 0);

const parts = (tag, className, ...tags) => () => element(tag, className, ...tags.map((each) => element(each)));
const writeAll = (node, ...texts) => texts.forEach((text, index) => write(node.children[index], text));

// With no `title`, all is well.
export function showOutage(title, detail) {
  byId("outage").hidden = !title;
  document.body.classList.toggle("stale", Boolean(title));
  write(byId("link"), title ? "Not connected" : "Live", `status ${title ? "error" : "good"}`);
  if (!title) return;
  writeAll(byId("outage"), title, detail);
  document.title = `✕ ${title} · adaptd`;
}

export function showDaemon(view, wanted) {
  write(byId("endpoint"), view.endpoint);
  if (view.state === "live") {
    showOutage();
    const troubled = view.sets.some((set) => set.codes.length) || view.diagnosis.length;
    document.title = `${troubled ? "⚠ " : ""}${view.set ? `${view.set.name} · ` : ""}adaptd`;
  } else if (view.state !== "connecting") {
    const title = view.state === "refused" ? "The daemon turned this dashboard away"
      : view.silence ? `The daemon is gone: nothing heard for ${duration(view.silence)}` : "Waiting for the daemon";
    showOutage(title, `${view.problem}. This page reconnects by itself.`);
  }
  byId("set").hidden = !view.set;
  byId("empty").hidden = Boolean(view.set) || view.state !== "live";
  const lack = view.sets.length ? `This daemon has no set "${wanted}".` : "This daemon has no parameter sets yet.";
  write(byId("empty"), [lack, ...view.diagnosis.map((finding) => finding.message)].join("\n"));
  showSets(view);
}

function showSets(view) {
  const filter = byId("filter");
  filter.hidden = view.sets.length <= 8 && !filter.value;
  const sets = view.sets.filter((set) => set.name.toLowerCase().includes(filter.value.toLowerCase()));
  // In a long list, those that need attention come first.
  if (!filter.hidden) sets.sort((a, b) => urgency(b.codes) - urgency(a.codes));
  fill(byId("sets"), sets, parts("a", "", "strong", "small"), (node, { name, mode, codes, steps_per_s }) => {
    const tone = [MODE_TONES[mode], "warning", "error"][urgency(codes)];
    write(node.children[0], name, `status ${tone}`);
    const pace = mode === "learning" ? `${number(steps_per_s, 3)} steps/s` : words(mode);
    write(node.children[1], codes.length ? codes.map(words).join(", ") : pace);
    Object.assign(node, { href: `#${new URLSearchParams({ set: name })}`, title: name, ariaCurrent: name === view.set?.name });
  });
}

export function showSet({ set, diagnosis, now, state }) {
  write(byId("name"), set.name);
  write(byId("mode"), set.mode, `badge ${MODE_TONES[set.mode]}`);
  const size = `${count(set.size)} element${set.size > 1 ? "s" : ""}`;
  const clock = set.clock === "steps" ? " · clock counts steps, not wall time" : "";
  write(byId("facts"), `${set.optimizer} · ${number(set.rate_hz)} Hz · ${size}${clock}`);
  showDiagnoses([...diagnosis, ...set.diagnosis], set.mode, state === "live");
  showFigures(set);
  byId("pager").hidden = !set.paged;
  write(byId("page"), set.params.length ? `${set.page + 1} of ${set.pages}` : "No match");
  byId("previous").disabled = set.page === 0;
  byId("next").disabled = set.page === set.pages - 1;
  fill(byId("actions"), set.events.toReversed(), parts("div", "action", "small", "strong", "span", "small"), (node, event) =>
    writeAll(node, `${duration(Math.max(1, now - event.at))} ago`, event.action, event.detail, event.who),
  );
}

function showDiagnoses(findings, mode, live) {
  const lines = findings.map(({ code, message }) => [toneOf(code), words(code), message]);
  if (!live) lines.unshift(["info", "Out of date", "Below is the last that the daemon reported."]);
  if (!lines.length && mode === "frozen") lines.push(["info", "Frozen", "Values are published, but not learned."]);
  if (!lines.length) lines.push(["good", "Healthy", "Nothing needs attention."]);
  fill(byId("diagnoses"), lines, parts("div", "", "strong", "span"), (node, [tone, title, message]) => {
    node.className = `diagnosis ${tone}`;
    writeAll(node, title, message);
  });
}

function showFigures(set) {
  const refused = Object.entries(set.refused).sort((a, b) => b[1] - a[1]);
  const reasons = refused.map(([reason, times]) => `${count(times)} ${reason.replaceAll("_", " ")}`).join(", ");
  const figures = [
    ["Steps per second", number(set.steps_per_s, 3), `${count(set.steps)} in all`],
    ["Last step", set.since_step === undefined ? "none" : set.since_step < 1 ? "just now" : `${duration(set.since_step)} ago`,
      `${Math.round((set.clipped ?? 0) * 100)}% clipped`],
    ["Learning rate", number(set.steps ? set.scheduled_lr : set.lr), `base ${number(set.lr)}`],
    ["Refused", count(refused.reduce((sum, [, times]) => sum + times, 0)), reasons || `${count(set.accepted)} accepted`,
      set.refused_per_s > 0 && "warning"],
    ["Missed deadlines", count(set.missed), `${count(set.published)} published`],
    ["Guard", !set.guard ? "off" : set.guard.tripped ? "tripped" : "watching",
      set.guard ? `smoothed loss ${number(set.guard.smoothed_loss, 3)}` : "none is set", set.guard?.tripped && "error"],
  ];
  fill(byId("figures"), figures, parts("div", "", "span", "strong", "small"), (node, [title, value, detail, tone]) => {
    Object.assign(node, { className: `figure card ${tone || ""}`, title: detail });
    writeAll(node, title, value, detail);
  });
}
