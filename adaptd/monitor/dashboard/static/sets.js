// What concerns the whole daemon: the connection, the list of sets, and trouble in any of them.

import { addressOf } from "./address.js";
import { NOT_MEASURED, byId, count, duration, fill, number, parts, toneOf, words, write, writeAll } from "./dom.js";

const AIMING_MS = 1500; // after the mouse has moved over the list, for which its links stay where they are
const MOST_TROUBLES = 3;

const linkTo = (set, find = "") => addressOf({ set, find, page: 1 });
const byUrgency = (sets) => sets.toSorted((a, b) => b.urgency - a.urgency);

function outageOf({ state, silence, problem }) {
  if (state === "live") return null;
  const title = state === "refused" ? "The daemon turned this dashboard away"
    : silence ? `The daemon is gone: nothing heard for ${duration(silence)}` : "Waiting for the daemon";
  return [title, `${problem}. This page reconnects by itself.`];
}

// Takes the server's answer, or `{ outage: [title, detail] }` where there is none.
export function showConnection(answer, paused) {
  if (answer.endpoint) write(byId("endpoint"), [answer.machine, answer.endpoint].filter(Boolean).join(" · "));
  if (answer.state === "connecting") return;
  const outage = answer.outage ?? outageOf(answer);
  byId("outage").hidden = !outage;
  document.body.classList.toggle("stale", Boolean(outage));
  const [word, tone] = outage ? ["Not connected", "error"] : paused ? ["Paused", "warning"] : ["Live", "good"];
  write(byId("link"), word, `status ${tone}`);
  if (outage) writeAll(byId("outage"), ...outage);
  const troubled = !outage && (answer.sets.some((set) => set.urgency) || answer.diagnosis.length);
  const name = outage ? `✕ ${outage[0]}` : answer.set?.name;
  document.title = `${troubled ? "⚠ " : ""}${[name, "adaptd"].filter(Boolean).join(" · ")}`;
}

export function showSets(answer, view, paused) {
  const live = answer.state === "live";
  byId("set").hidden = !answer.set;
  byId("empty").hidden = Boolean(answer.set) || !live;
  const lack = answer.sets.length ? `This daemon has no set "${view.set}".` : "This daemon has no parameter sets yet.";
  write(byId("empty"), [lack, ...answer.diagnosis.map((finding) => finding.message)].join("\n"));
  showTrouble(answer);

  const nav = byId("sets");
  const isNamed = (set) => set.name.toLowerCase().includes(view.filter.toLowerCase());
  const sets = answer.sets.filter((set) => isNamed(set) || set.matches.length);
  byId("filter").hidden = answer.sets.length < 2 && !view.filter && document.activeElement !== byId("filter");
  write(byId("no-sets"), view.filter && !sets.length ? `No set or parameter matches "${view.filter}".` : "");
  const links = arrange(nav, byUrgency(sets).map((set) => set.name));
  for (const set of sets) {
    const link = links.get(set.name);
    const pace = set.activity === "learning" && !paused ? `${number(set.steps_per_s, 3)} steps/s` : words(set.activity);
    write(link.children[0], set.name, `status ${toneOf(set)}`);
    write(link.children[1], !live ? NOT_MEASURED : set.codes.map(words).join(", ") || `${pace}${set.shadow ? ", in shadow" : ""}`);
    write(link.children[2], isNamed(set) ? "" : set.matches.join(", "));
    const current = set.name === answer.set?.name;
    const arrived = current && link.ariaCurrent !== "true";
    Object.assign(link, { href: linkTo(set.name, isNamed(set) ? "" : view.filter), ariaCurrent: current });
    if (arrived) nav.followed = link;
  }
  keepInSight(nav);
}

// Gives each name a link of its own. Links are not reordered while the keyboard or a moving mouse is on them.
function arrange(nav, names) {
  const old = new Map([...nav.children].map((link) => [link.dataset.name, link]));
  const links = new Map(names.map((name) => [name, old.get(name) ?? parts("a", "", "strong", "small", "em")()]));
  for (const [name, link] of old) if (!links.has(name)) link.remove();
  nav.onpointermove = () => (nav.pointedAt = performance.now());
  const inUse = nav.querySelector(":focus-visible") || performance.now() - nav.pointedAt < AIMING_MS;
  let next = nav.firstChild;
  for (const [name, link] of links) {
    link.dataset.name = name;
    if (link === next) next = link.nextSibling;
    else if (!inUse || !link.isConnected) nav.insertBefore(link, next);
  }
  return links;
}

// Scrolls the list to keep the chosen set in sight, until the reader scrolls, clicks or types in it.
function keepInSight(nav) {
  nav.onwheel = nav.onpointerdown = nav.onkeydown = () => (nav.followed = null);
  if (!nav.followed?.isConnected) return;
  const [link, box] = [nav.followed, nav].map((node) => node.getBoundingClientRect());
  if (link.top < box.top || link.bottom > box.bottom) nav.scrollTop += (link.top + link.bottom - box.top - box.bottom) / 2;
}

// A wide screen hides the rows marked "own", since the diagnoses just below say the same.
function showTrouble({ sets, set: shown, diagnosis, state }) {
  const ofSets = sets.filter((set) => set.urgency).map((set) => ({ ...set, href: linkTo(set.name), own: set.name === shown?.name }));
  const ofDaemon = diagnosis.map(({ code, urgency }) => ({ name: "The daemon", codes: [code], urgency, own: true }));
  const troubles = state === "live" ? byUrgency([...ofDaemon, ...ofSets]) : [];
  const rest = troubles.splice(MOST_TROUBLES);
  if (rest.length) troubles.push({ name: `${count(rest.length)} more`, codes: [...new Set(rest.flatMap((set) => set.codes))], urgency: rest[0].urgency });
  fill(byId("trouble"), troubles, parts("a", "", "strong", "span"), (node, trouble) => {
    node.className = `diagnosis ${toneOf(trouble)} ${trouble.own ? "own" : ""}`;
    if (trouble.href) node.href = trouble.href;
    else node.removeAttribute("href");
    writeAll(node, trouble.name, trouble.codes.map(words).join(", "));
  });
}
