// Everything about the chosen set that is not a plot.

import { NOT_MEASURED, byId, clockTime, count, duration, fill, number, parts, toneOf, words, write, writeAll } from "./dom.js";

const LONGEST_RUN = 3; // more repeats of one action than this are merged into one row

const sum = (counts) => Object.values(counts).reduce((total, times) => total + times, 0);

export function showVerdict({ set, sets, diagnosis, state }) {
  const live = state === "live";
  write(byId("name"), set.name);
  write(byId("mode"), live ? set.activity : "unknown", `badge ${toneOf({ activity: set.activity })}`);
  const size = `${count(set.size)} element${set.size > 1 ? "s" : ""}`;
  const clock = set.clock === "steps" ? " · clock counts steps, not wall time" : "";
  write(byId("facts"), `${set.optimizer} · ${number(set.rate_hz)} Hz · ${size}${clock}`);

  const lines = [...diagnosis, ...set.diagnosis].map((finding) => [toneOf(finding), words(finding.code), finding.message]);
  if (!live) lines.unshift(["info", "Out of date", "Below is the last that the daemon reported."]);
  if (!lines.length && set.activity === "learning") {
    lines.push(["good", "Healthy", sets.some((other) => other.urgency) ? "Nothing is wrong with this set." : "Nothing needs attention."]);
  }
  if (live) lines.push(...set.notes.map(({ title, text }) => ["info", title, text]));
  fill(byId("diagnoses"), lines, parts("div", "", "strong", "span"), (node, [tone, title, message]) => {
    node.className = `diagnosis ${tone}`;
    writeAll(node, title, message);
  });
}

export function showFigures({ set, state }) {
  const now = (text) => (state === "live" ? text : NOT_MEASURED);
  const lastStep = set.since_step >= 1 ? `, the last ${duration(set.since_step)} ago` : "";
  const clipped = set.clipped ? `, ${Math.round(set.clipped * 100)}% clipped` : "";
  const faults = { ...set.refused, frozen: 0 };
  const watching = set.mode === "frozen" || set.loss === undefined ? NOT_MEASURED : number(set.guard?.smoothed_loss, 3);
  const has = (wanted) => set.diagnosis.some(({ code }) => code === wanted);
  const figures = [
    ["Steps per second", now(number(set.steps_per_s, 3)), `${count(set.steps)} in all${state === "live" ? lastStep + clipped : ""}`],
    (set.optimizer !== "rls" || set.scheduled_lr !== 1) && ["Learning rate", number(set.steps ? set.scheduled_lr : set.lr), `base ${number(set.lr)}`],
    set.changes > 0 && ["Changes noticed", count(set.changes), "in the plant"],
    ["Refused", count(sum(faults)), sum(set.refused) ? set.refusals : `${count(set.accepted)} accepted`,
      has("refused") && "warning"],
    ["Missed deadlines", count(set.missed), `${count(set.published)} published`],
    ["Guard", !set.guard ? "off" : set.guard.tripped ? "tripped" : now("watching"),
      set.guard ? `loss ${now(watching)}, limit\u00a0${number(set.guard.limit, 3)}` : "none is set", set.guard?.tripped && "error"],
    ["Held back in the last 10 s", now(`${number(100 * Math.min(sum(set.screened_share), 1), 2)}%`),
      `${sum(set.screened_share) ? `${set.held_back}; ` : ""}${count(sum(set.screened))} in all`, has("bad_sensor") && "warning"],
  ];
  fill(byId("figures"), figures.filter(Boolean), parts("div", "", "span", "strong", "small"), (node, [title, value, detail, tone]) => {
    node.className = `figure card ${tone || ""}`;
    writeAll(node, title, value, detail);
  });
}

export function showPager(set, find) {
  byId("pager").hidden = !set.paged && !find && document.activeElement !== byId("find");
  write(byId("page"), set.params.length ? `${set.page + 1} of ${set.pages}` : "");
  write(byId("no-params"), set.params.length ? "" : `No parameter matches "${find}".`);
  byId("previous").disabled = set.page === 0;
  byId("next").disabled = set.page === set.pages - 1;
}

export function showSavesRemark(isLong, saves) {
  const text = saves?.problem ? `The automatic saves cannot be read: ${saves.problem}.`
    : saves && !Object.values(saves.params).some((rows) => rows.length) ? "This set has no automatic saves."
    : "From the automatic saves, which lie further apart the older they are.";
  write(byId("about-saves"), isLong ? text : "");
}

// Groups repeats of an action, newest first. Edits and changes are never merged, since each has its own detail.
function runsOf(events) {
  const runs = [];
  for (const event of events.toReversed()) {
    const last = runs.at(-1)?.[0];
    if (last?.action === event.action && last.who === event.who && !["edit", "change"].includes(event.action)) runs.at(-1).push(event);
    else runs.push([event]);
  }
  return runs.flatMap((run) => (run.length > LONGEST_RUN ? [run] : run.map((event) => [event])));
}

export function showActions({ set, now }) {
  fill(byId("actions"), runsOf(set.events), parts("div", "action", "small", "strong", "span", "small"), (node, run) => {
    const [{ time, at, action, detail, who }] = run;
    const [times, since] = run.length > 1 ? [` ×${run.length}`, `since ${clockTime(run.at(-1).time)}; the last: `] : ["", ""];
    writeAll(node, `${clockTime(time)} · ${duration(Math.max(1, now - at))} ago`, action + times, since + detail, who);
  });
  const leftOut = `${count(set.events_left_out)} older repeats are left out; "adaptd history" lists them.`;
  write(byId("left-out"), set.events_left_out ? leftOut : "");
}
