// Every node's cards, beside the teams and the head of the queue.

import { h } from "../dom.js";
import { counted, model, number } from "../format.js";
import { href, nodeHref, route } from "../route.js";
import { fits, gpuRow, nicRow } from "./devices.js";
import { empty, isFiltered, moreRows, noMatch, nodeLink, tag } from "./parts.js";
import { headOfQueue } from "./queue.js";
import { largestTeams } from "./teams.js";

const FEW_NODES = 12;

export function gpus({ summary, rows }, more) {
  if (summary.nodes === 0) {
    const why = ["To learn why, run ", h("code", "gpushare doctor"), "."];
    return h("div.panel", { key: "none" }, empty("No node offers GPUs or RDMA yet", why));
  }
  return h(
    "div.overview",
    h(
      "section",
      { "aria-label": "Nodes" },
      rows.map.length > FEW_NODES && map(rows),
      rows.total === 0 ? h("div.panel", noMatch("node")) : legend(summary),
      h("div.nodes", rows.nodes.map(card)),
      moreRows(rows.nodes.length, rows.total, more),
    ),
    h(
      "div.side",
      side("Teams", "teams", summary.teams.length, largestTeams(summary)),
      side("Queue", "queue", rows.queue.total, headOfQueue(rows.queue)),
    ),
  );
}

function side(title, tab, total, body) {
  const all = total > 0 && h("a", { href: href({ tab }) }, `See all ${number(total)}`);
  return h("section.panel", { key: tab, "aria-label": title }, h("header", h("h2", title), all), body);
}

function legend({ silent_nodes, silence }) {
  const entry = (kind, text) => h("span", h("span.swatch", { class: kind }), text);
  return h(
    "p.legend",
    entry("used", "used"),
    entry("granted", "granted, not used"),
    entry("idle", "idle"),
    entry("unmeasured", "granted, use unknown"),
    entry("free", "free"),
    silent_nodes > 0 && h("span.warn", `Use is unknown on ${counted(silent_nodes, "node")}: ${silence}`),
  );
}

/** For the eye and the mouse. The list below and the search reach the same nodes by keyboard. */
function map({ map: nodes, total }) {
  const cells = nodes.map(([name, granted, troubled, chosen]) =>
    h("a", {
      key: name,
      href: nodeHref(name),
      title: `${name}: ${granted}% granted${troubled ? ", in trouble" : ""}`,
      tabindex: -1,
      class: [troubled && "troubled", !chosen && "faded", name === route.node && "selected"],
      "--granted": `${granted}%`,
    }),
  );
  const title = isFiltered() ? `${number(total)} of ${counted(nodes.length, "node")}` : counted(total, "node");
  const scale = h("span.scale", "empty", h("span.ramp"), "full", h("span.swatch.troubled"), "in trouble");
  return h("div.map.panel", h("header", h("h2", title), scale), h("div.cells", { "aria-hidden": "true" }, cells));
}

function card(node) {
  const models = [...new Set(node.gpus.map((gpu) => gpu.model))];
  return h(
    "article.node.panel",
    { key: node.name, "aria-label": node.name },
    h(
      "header",
      h("h3", nodeLink(node.name)),
      models.length === 1 && h("span.dim", model(models[0])),
      node.pools.map((pool) => tag(`pool ${pool}`)),
      !node.unavailable && h("span.fits", { class: node.largest_fit_mib > 0 && "good" }, fits(node)),
    ),
    node.unavailable && h("p.fault", `Takes no pods: ${node.unavailable}`),
    h("div.devices", node.gpus.map((gpu) => gpuRow(gpu, models.length > 1)), node.nics.map(nicRow)),
  );
}
