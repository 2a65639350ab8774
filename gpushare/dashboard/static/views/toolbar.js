// Tabs, search and filters.

import { h } from "../dom.js";
import { model, number } from "../format.js";
import { NO_FILTERS, go, href, parse, route } from "../route.js";
import { isFiltered, teamName } from "./parts.js";

export const TABS = { gpus: "GPUs", teams: "Teams", queue: "Queue", pods: "Pods" };
const ONLY = { room: "With room", idle: "Idle grants", trouble: "In trouble" };

export const currentTab = () => (Object.hasOwn(TABS, route.tab) ? route.tab : "gpus");

export function toolbar({ gpus, teams, pods, models }) {
  const counts = { gpus, teams: teams.length, queue: pods.waiting, pods: pods.placed + pods.waiting };
  const tabs = Object.entries(TABS).map(([tab, label]) => {
    const props = { key: tab, href: href({ tab }), "aria-current": tab === currentTab() && "page" };
    return h("a", props, label, " ", h("span.count", number(counts[tab])));
  });
  const only = Object.entries(ONLY).filter(([name]) => name !== "room" || currentTab() === "gpus" || route.only === name);
  return h(
    "div.toolbar",
    h("nav", { "aria-label": "Views" }, tabs),
    h(
      "search",
      h("input", {
        id: "search",
        type: "search",
        "aria-label": "Search",
        "aria-keyshortcuts": "/",
        placeholder: "Search pods and nodes  ( / )",
        maxlength: 600,
        autocomplete: "off",
        spellcheck: "false",
        value: route.q,
        oninput: search,
      }),
      filter("team", "Team", "All teams", teams.map(({ id }) => [id, teamLabel(id)])),
      (models.length > 1 || route.model) && filter("model", "Model", "All models", models.map((name) => [name, model(name)])),
      filter("only", "Show", "Everything", only),
      isFiltered() && h("a", { href: href(NO_FILTERS) }, "Clear"),
    ),
  );
}

const teamLabel = (id) => teamName(id) + (id.startsWith("namespace/") ? " (no quota)" : "");

function search({ target: { value } }) {
  // A colleague's link, whatever port their dashboard had.
  const link = /^\s*http:\/\/(?:127\.0\.0\.1|localhost):\d+\/(#\S*)\s*$/.exec(value);
  if (link) go(parse(link[1]));
  else go({ q: value }, { replace: true });
}

function filter(name, label, all, choices) {
  const gone = route[name] && !choices.some(([value]) => value === route[name]);
  const options = [["", all], ...choices, ...(gone ? [[route[name], route[name]]] : [])];
  return h(
    "select",
    { key: name, "aria-label": label, value: route[name], onchange: (event) => go({ [name]: event.target.value }) },
    options.map(([value, text]) => h("option", { key: `=${value}`, value }, text)),
  );
}
