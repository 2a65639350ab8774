// The panel for one pod or node.

import { h } from "../dom.js";
import { NO_DETAILS, go, route } from "../route.js";
import { nodeDetails } from "./node_details.js";
import { empty } from "./parts.js";
import { podDetails } from "./pod_details.js";

const COPIED_MS = 1500;
let copiedAt = -Infinity;

export function details(detail) {
  const copied = performance.now() - copiedAt < COPIED_MS;
  return [
    h(
      "header",
      h("span.label", route.pod ? "Pod" : "Node"),
      h("button", { key: "copy", onclick: copyLink }, copied ? "Copied" : "Copy link"),
      h("button", { key: "close", onclick: () => go(NO_DETAILS), "aria-keyshortcuts": "Escape" }, "Close"),
      h("h2", { id: "details-title", tabindex: -1 }, route.pod || route.node),
    ),
    h("div.body", { key: route.pod || route.node }, body(detail)),
  ];
}

function body(detail) {
  if (!detail) return h("p.dim", "Loading…");
  if (route.pod) {
    return detail.pod || detail.told ? podDetails(detail) : empty("There is no such pod", "It may have been deleted, or be in another context.");
  }
  return detail.node ? nodeDetails(detail.node) : empty("gpushare serves no such node", "It may have left, or be in another context.");
}

async function copyLink() {
  await navigator.clipboard.writeText(location.href);
  copiedAt = performance.now();
  go({}, { replace: true });
}
