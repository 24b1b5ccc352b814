// The controls, and the loop that keeps the page up to date.

import { addressOf, chosen } from "./address.js";
import { byId, clockTime, write } from "./dom.js";
import { Feed, KEPT_SECONDS } from "./feed.js";
import { showActions, showFigures, showPager, showSavesRemark, showVerdict } from "./panels.js";
import { drawPlots } from "./plots.js";
import { Saves } from "./saves.js";
import { showConnection, showSets } from "./sets.js";

const PERIOD_MS = 500;
const HIDDEN_PERIOD_MS = 5000; // for a hidden tab, of which only the title shows
const REST = 3; // rest this many times as long as drawing took, so that a slow machine is not kept busy

const feed = new Feed(), saves = new Saves();
let newest = null; // the server's last answer, with its tracks and when it came
let held = null; // the answer that a paused page shows
let goesToParams = Boolean(chosen().find); // a link or a bookmark that names a parameter opens at it
let hurry = () => {};

// What the server is asked for. When it changes, a pause ends.
const query = ({ set, find, page } = chosen()) => ({ set: set || (newest?.set?.name ?? ""), find, page: page - 1 });

// Puts the changes in the address. Typing uses "replaceState", so that Back does not go letter by letter.
function choose(changes, how = "pushState") {
  const address = addressOf({ set: query().set, ...changes });
  if (address !== location.hash) history[how](null, "", address);
  followAddress();
}

function followAddress() {
  const view = chosen();
  if (held && (held.set?.name !== query().set || held.asked !== JSON.stringify(query()))) held = null;
  for (const id of ["seconds", "fit"]) {
    for (const button of byId(id).children) button.ariaPressed = button.value === view[id];
  }
  for (const id of ["find", "filter"]) if (byId(id).value !== view[id]) byId(id).value = view[id];
  byId("pause").ariaPressed = Boolean(held);
  byId("paused").hidden = !held;
  document.body.classList.toggle("paused", Boolean(held));
  if (held) {
    write(byId("paused-at"), `Paused at ${clockTime(held.received / 1000)}`);
    showNumbers(held);
  }
  hurry();
}

function togglePause() {
  held = held ? null : { ...newest, asked: JSON.stringify(query()) };
  choose({}, "replaceState"); // names the set, so that no other can take its place
}

byId("seconds").onclick = ({ target }) => target.value && choose({ seconds: target.value });
byId("fit").onclick = ({ target }) => target.value && choose({ fit: target.value });
byId("pause").onclick = byId("resume").onclick = togglePause;
byId("previous").onclick = () => choose({ page: newest.set.page });
byId("next").onclick = () => choose({ page: newest.set.page + 2 });
byId("find").oninput = ({ target }) => choose({ find: target.value, page: 1 }, "replaceState");
byId("filter").oninput = ({ target }) => choose({ filter: target.value }, "replaceState");
document.onvisibilitychange = () => hurry();
window.onhashchange = () => {
  goesToParams = Boolean(chosen().find);
  followAddress();
};
history.scrollRestoration = "manual";
// Drops the token from the address: the server has set a cookie in its place.
history.replaceState(null, "", location.pathname + location.hash);

function showNumbers(answer) {
  showFigures(answer);
  showPager(answer.set, chosen().find);
  const isLong = chosen().seconds > KEPT_SECONDS;
  const saved = isLong ? saves.of(answer.set, () => (held ? showNumbers(held) : hurry())) : null;
  showSavesRemark(isLong, saved);
  drawPlots(answer, chosen(), saved);
  if (goesToParams && answer.address === location.hash) {
    byId("params-head").scrollIntoView();
    goesToParams = false;
  }
}

function show(answer) {
  showSets(answer, chosen(), Boolean(held));
  if (!answer.set || document.hidden) return;
  showVerdict(answer);
  showActions(answer);
  if (!held) showNumbers(answer);
}

async function refresh() {
  const address = location.hash, { set, filter } = chosen();
  let answer;
  try {
    answer = newest = { ...(await feed.ask({ ...query(), set, filter })), address, tracks: feed.tracks, received: Date.now() };
  } catch (error) {
    feed.since = null; // the next server may be another one
    const detail = 'Is "adaptd dashboard" still running? This page reconnects by itself.';
    const outage = error.cause ? ["The dashboard turned this page away", error.message] : ["The dashboard does not answer", detail];
    showConnection({ outage });
    const received = Date.now();
    if (newest) show((newest = { ...newest, state: "gone", now: newest.now + (received - newest.received) / 1000, received }));
    return 0;
  }
  const began = performance.now();
  showConnection(answer, Boolean(held));
  show(answer);
  await new Promise((painted) => setTimeout(painted, 20));
  return performance.now() - began;
}

followAddress();
for (;;) {
  const hurried = new Promise((resolve) => (hurry = resolve));
  const spent = await refresh().catch((error) => {
    // A page that has stopped must not go on saying that all is well.
    showConnection({ outage: ["This page has a fault", String(error)] });
    reportError(error);
    return 0;
  });
  const rest = Math.min(REST * spent, 2000);
  const period = Math.max(rest, document.hidden ? HIDDEN_PERIOD_MS : PERIOD_MS);
  await Promise.race([hurried, new Promise((resolve) => setTimeout(resolve, period))]);
}
