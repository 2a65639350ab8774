// Shortcuts. All else is links and controls, which Tab reaches.

import { NO_DETAILS, go, route } from "./route.js";
import { TABS } from "./views/toolbar.js";

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input, select");
  const tab = Object.keys(TABS)[event.key - 1];
  if (event.key === "Escape" && !typing && (route.pod || route.node)) {
    go(NO_DETAILS);
  } else if (event.key === "Escape" && typing && !event.target.value) {
    event.target.blur();
  } else if (event.key === "/" && !typing) {
    event.preventDefault();
    document.getElementById("search")?.select();
  } else if (tab && !typing) {
    go({ tab });
  }
}
