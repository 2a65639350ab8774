// The cluster in five figures.

import { COLOURS, colour } from "../colours.js";
import { h } from "../dom.js";
import { age, counted, number, percent, size, some } from "../format.js";
import { NO_FILTERS, href } from "../route.js";
import { share, teamName } from "./parts.js";

export function tiles(summary) {
  if (summary.nodes === 0) return null;
  const all = [memory, largest, waiting, idle, health].map((tile) => tile(summary));
  return h("section.tiles", { "aria-label": "Summary" }, all);
}

function tile(label, leadsTo, figure, tone, ...below) {
  const props = { key: label, href: href({ ...NO_FILTERS, sort: "", ...leadsTo }) };
  return h("a.tile.panel", props, h("span.label", label), h("span.figure", { class: tone }, figure), below);
}

const note = (...parts) => parts.filter(Boolean).map((part) => h("span.note", part));

function memory({ pods, memory_mib, teams, gpus }) {
  const part = (name, mib, tint) =>
    h("span", { key: name, title: `${name}: ${size(mib)}`, "--colour": tint, "--width": share(mib, memory_mib) });
  const holding = teams.filter((team) => team.coloured_mib);
  const parts =
    holding.length > COLOURS
      ? part(counted(holding.length, "team"), pods.granted_mib, "var(--accent)")
      : holding.map((team) => part(teamName(team.id), team.coloured_mib, colour(team.id)));
  const whole = pods.measured_mib === pods.granted_mib;
  const used = `${size(pods.used_mib)} used${whole ? "" : ` of ${size(pods.measured_mib)} measured`}`;
  return tile(
    "GPU memory granted",
    { tab: "teams" },
    [size(pods.granted_mib), h("small", ` of ${size(memory_mib)} · ${percent(pods.granted_mib, memory_mib)}`)],
    null,
    h("span.stack", parts),
    note(`${counted(pods.placed, "pod")} on ${counted(gpus, "GPU")}${pods.measured_mib ? ` · ${used}` : ""}`),
  );
}

function largest({ largest: { mib, node, pools }, whole_gpus_free }) {
  const where = `on ${node}${pools.length ? ` (pool ${some(pools)})` : ""}`;
  const notes = note(mib > 0 && where, `${counted(whole_gpus_free, "whole GPU")} free`);
  return tile("Largest that fits", { tab: "gpus", only: "room" }, mib ? size(mib) : "None", !mib && "warn", notes);
}

function waiting({ pods, oldest_wait }) {
  const text = oldest_wait ? `for up to ${age(oldest_wait)}` : "the queue is empty";
  return tile("Waiting", { tab: "queue" }, counted(pods.waiting, "pod"), pods.waiting && "warn", note(text));
}

function idle({ pods, silent_nodes }) {
  const known = pods.measured_mib > 0 || pods.granted_mib === 0;
  const notes = note(
    known && (pods.idle ? `in ${counted(pods.idle, "pod")}` : "no pod is idle"),
    silent_nodes ? `no figures from ${counted(silent_nodes, "node")}` : !known && "no figures yet",
  );
  const leadsTo = { tab: "pods", only: "idle", sort: "granted" };
  return tile("Idle grants", leadsTo, known ? size(pods.idle_mib) : "Unknown", pods.idle && "warn", notes);
}

function health({ nodes, troubled_nodes, closed_nodes, unavailable_gpus, pods }) {
  const notes = note(
    unavailable_gpus > 0 && `${counted(unavailable_gpus, "GPU")} unavailable`,
    closed_nodes > 0 && `${counted(closed_nodes, "node")} closed`,
    pods.troubled > 0 && `${counted(pods.troubled, "pod")} in trouble`,
    !troubled_nodes && !pods.troubled && "all in service",
  );
  const figure = [number(nodes - troubled_nodes), h("small", ` of ${number(nodes)}`)];
  return tile("Healthy nodes", { tab: "gpus", only: "trouble" }, figure, troubled_nodes ? "bad" : "good", notes);
}
