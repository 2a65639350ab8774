// Holds the latest answers, and draws the page from them and from its address.

import { assignColours, forgetColours } from "./colours.js";
import { render } from "./dom.js";
import { takeKey } from "./key.js";
import { onKey } from "./keyboard.js";
import { Poll } from "./poll.js";
import { go, onRoute, route } from "./route.js";
import { applyTheme } from "./theme.js";
import { details } from "./views/details.js";
import { gpus } from "./views/gpus.js";
import { header } from "./views/header.js";
import { pods } from "./views/pods.js";
import { queue } from "./views/queue.js";
import { banner, blank } from "./views/states.js";
import { teams } from "./views/teams.js";
import { tiles } from "./views/tiles.js";
import { currentTab, toolbar } from "./views/toolbar.js";

const VIEWS = { gpus, teams, queue, pods };
const ROWS = 48;
const MOST_ROWS = 2000;
const part = (id) => document.getElementById(id);

let view = { link: { state: "loading" }, contexts: [] };
let detail = null;
let limit = ROWS;
let lastLive = null;
let opener = null;

const viewPoll = new Poll("api/view", () => ({ ...route, tab: currentTab(), limit }), receiveView);
const detailPoll = new Poll("api/details", detailQuery, (answer) => {
  if (answer.known) detail = answer;
  draw();
});

function detailQuery() {
  const { context, pod, node } = route;
  return pod ? { context, pod } : node && { context, node };
}

function receiveView(answer) {
  const { state } = answer.link;
  if (state === "live") lastLive = new Date();
  if (answer.summary) assignColours(answer.summary.teams);
  const unexplained = keepReasons(waitingIn(view), waitingIn(answer));
  // The last figures stay when the server has ended.
  view = answer.contexts ? { ...answer, tab: currentTab() } : { ...view, link: answer.link };
  // A shared link must name its cluster.
  if (!route.context && view.context) go({ context: view.context }, { replace: true });
  draw();
  if (state === "loading") return 50;
  return state === "live" && unexplained ? 250 : 1000;
}

const waitingIn = ({ rows }) => (rows?.queue ?? rows)?.pods ?? [];

/** A pod's last reason stays while its next one is worked out. Says whether any is. */
function keepReasons(before, now) {
  const last = new Map(before.map((pod) => [pod.uid, pod.why]));
  const pending = now.filter((pod) => pod.why === null);
  for (const pod of pending) pod.why = last.get(pod.uid);
  return pending.length > 0;
}

function showMore() {
  limit = Math.min(2 * limit, MOST_ROWS);
  viewPoll.now();
}

function draw() {
  const { summary, link } = view;
  const waiting = summary?.pods.waiting ? `(${summary.pods.waiting}) ` : "";
  document.title = `${waiting}${route.context ? `${route.context} · ` : ""}gpushare`;
  document.body.classList.toggle("stale", link.state !== "live");
  render(part("header"), header(view, draw));
  render(part("notice"), summary ? banner(link, lastLive) : blank(link));
  const more = limit < MOST_ROWS ? showMore : null;
  render(part("main"), summary && [tiles(summary), toolbar(summary), VIEWS[view.tab](view, more)]);
  part("details").hidden = !(summary && detailQuery());
  render(part("details"), part("details").hidden ? null : details(detail));
}

function followRoute(before) {
  const changed = (...names) => names.some((name) => route[name] !== before[name]);
  if (route.context !== before.context && route.context !== view.context) {
    view = { link: { state: "loading" }, contexts: view.contexts };
    lastLive = null;
    forgetColours();
  }
  if (changed("context", "tab", "q", "team", "model", "only", "sort")) limit = ROWS;
  if (changed("context", "pod", "node")) detail = null;
  const inDetails = part("details").contains(document.activeElement);
  if (changed("pod", "node") && !inDetails) opener = document.activeElement;
  draw();
  if (changed("pod", "node")) (part("details-title") ?? opener)?.focus({ preventScroll: true });
  viewPoll.now();
  detailPoll.now();
}

takeKey();
addEventListener("hashchange", takeKey);
addEventListener("keydown", onKey);
onRoute(followRoute);
applyTheme();
draw();
viewPoll.now();
detailPoll.now();
