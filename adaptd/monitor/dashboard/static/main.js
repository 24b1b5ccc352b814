// The controls, and the loop that keeps the page up to date.

import { byId } from "./dom.js";
import { Feed } from "./feed.js";
import { showDaemon, showOutage, showSet } from "./panels.js";
import { drawPlots } from "./plots.js";

const PERIOD_MS = 500;
const HIDDEN_PERIOD_MS = 5000; // only the tab's title shows
const REST = 3; // times as long as drawing took, so that a slow machine is not kept busy

const choices = { seconds: 30, fit: "bounds", page: 0, paused: false };
const feed = new Feed();
let plotted = null; // kept while the plots are paused
let hurry = () => {};

function choose(changes) {
  Object.assign(choices, changes);
  for (const [id, chosen] of [["window", choices.seconds], ["fit", choices.fit]]) {
    for (const button of byId(id).children) button.ariaPressed = button.value === String(chosen);
  }
  byId("pause").ariaPressed = choices.paused;
  if (plotted) drawPlots(...plotted, choices);
  hurry();
}

byId("window").onclick = ({ target }) => target.value && choose({ seconds: Number(target.value) });
byId("fit").onclick = ({ target }) => target.value && choose({ fit: target.value });
byId("pause").onclick = () => choose({ paused: !choices.paused });
byId("previous").onclick = () => choose({ page: plotted[0].page - 1, paused: false });
byId("next").onclick = () => choose({ page: plotted[0].page + 1, paused: false });
byId("find").oninput = () => choose({ page: 0, paused: false });
byId("filter").oninput = document.onvisibilitychange = () => hurry();
window.onhashchange = () => {
  byId("find").value = "";
  choose({ page: 0, paused: false });
};
// Plots take their colours once.
matchMedia("(prefers-color-scheme: dark)").onchange = () => location.reload();
// A cookie stands for the token now.
history.replaceState(null, "", location.pathname + location.hash);

async function refresh() {
  const set = new URLSearchParams(location.hash.slice(1)).get("set") ?? "";
  let view;
  try {
    view = await feed.ask({ set, find: byId("find").value, page: choices.page });
  } catch (error) {
    feed.since = null; // the next server may be another one
    const detail = 'Is "adaptd dashboard" still running? This page reconnects by itself.';
    showOutage(...(error.cause ? ["The dashboard turned this page away", error.message] : ["The dashboard does not answer", detail]));
    return 0;
  }
  const began = performance.now();
  showDaemon(view, set);
  if (view.set && !document.hidden) {
    showSet(view);
    if (!choices.paused) {
      plotted = [view.set, feed.tracks, view.now];
      drawPlots(...plotted, choices);
      await new Promise((painted) => setTimeout(painted, 20));
    }
  }
  return performance.now() - began;
}

choose({});
for (;;) {
  const hurried = new Promise((resolve) => (hurry = resolve));
  const spent = await refresh().catch((error) => {
    // A page that has stopped must not go on saying that all is well.
    showOutage("This page has a fault", String(error));
    reportError(error);
    return 0;
  });
  const rest = Math.min(REST * spent, 2000);
  const period = Math.max(rest, document.hidden ? HIDDEN_PERIOD_MS : PERIOD_MS);
  await Promise.race([hurried, new Promise((resolve) => setTimeout(resolve, period))]);
}
