// Each team against its guarantee and its ceiling, and the pools.

import { colour } from "../colours.js";
import { h } from "../dom.js";
import { number, rate, size, some } from "../format.js";
import { href, route } from "../route.js";
import { empty, isFiltered, noMatch, share, table, tag, teamLink, teamName } from "./parts.js";

const MOST_AT_THE_SIDE = 6;

export function teams({ summary }) {
  const words = route.q.toLowerCase().split(/\s+/);
  const shown = summary.teams.filter(({ id, namespaces, pods }) => {
    const text = [teamName(id), ...namespaces].join(" ");
    const only = { idle: pods.idle, trouble: pods.troubled }[route.only];
    return (route.team || id) === id && only !== 0 && words.every((word) => text.includes(word));
  });
  const headings = ["Team", "", ">Granted", ">Used", ">Guaranteed", ">Borrowed", ">Ceiling", ">Idle", ">Pods", ">Waiting"];
  const none = isFiltered() ? noMatch("team") : empty("No team yet", "Each GPUQuota is a team, and so is any other namespace that asks for GPUs.");
  return [
    h("div.panel", { key: "teams" }, shown.length ? table("Teams", headings, shown.map(teamRows)) : none),
    summary.allowances.length > 0 && h("div.panel.below", pools(summary.allowances)),
  ];
}

export function largestTeams({ teams }) {
  const largest = teams.toSorted((one, other) => other.pods.granted_mib - one.pods.granted_mib);
  const kept = new Set(largest.slice(0, MOST_AT_THE_SIDE).map(({ id }) => id)).add(route.team);
  const items = teams.filter(({ id }) => kept.has(id)).map((team) => {
    const line = memoryLine(team);
    const amounts = size(line.used) + (line.limit === null ? "" : ` / ${size(line.limit)}`);
    const note = line.problem ?? (team.id.startsWith("quota/") ? line.note : "no quota");
    return h(
      "li",
      { key: team.id },
      h("div.between", teamLink(team.id), h("span.amount", amounts)),
      meter(line, colour(team.id)),
      note && h("span.note", { class: line.problem && "bad" }, note),
    );
  });
  return items.length ? h("ul.brief", items) : h("p.dim", "No pod asks for a GPU.");
}

/** The line of its quota for all GPU memory, or else what its pods hold. */
function memoryLine({ allowances, pods }) {
  const [first] = allowances;
  const forAll = first?.resource === "memory" && !first.note.startsWith("on ");
  return forAll ? first : { resource: "memory", used: pods.granted_mib, limit: null, guaranteed: null, borrowed: null };
}

/** The track ends at the ceiling, and the mark is the guarantee. With neither there is no scale. */
function meter({ used, limit, guaranteed, borrowed }, tint) {
  if (limit === null && guaranteed === null) return null;
  const whole = Math.max(used, limit ?? guaranteed);
  return h(
    "span.meter",
    { "--colour": tint, "aria-hidden": "true" },
    h("span.own", { "--width": share(used - (borrowed ?? 0), whole) }),
    h("span.borrowed", { "--width": share(borrowed ?? 0, whole) }),
    guaranteed !== null && h("span.mark", { "--at": share(guaranteed, whole) }),
  );
}

const amount = (text, tone) => h("td.amount", { class: text ? tone : "dim" }, text || "–");
const showOf = ({ resource }) => ({ memory: size, rdma: rate })[resource] ?? number;

function limits(line) {
  const show = showOf(line);
  return [
    amount(line.guaranteed !== null && show(line.guaranteed)),
    amount(line.borrowed > 0 && show(line.borrowed), "warn"),
    amount(line.limit !== null && show(line.limit)),
  ];
}

function teamRows(team) {
  const { id, pods, namespaces } = team;
  const line = memoryLine(team);
  const link = (tab, value, only = "") => h("a", { href: href({ tab, team: id, only }) }, value);
  const partly = pods.measured_mib < pods.granted_mib ? "≥ " : "";
  const about = id.startsWith("quota/") ? some(namespaces) : "no quota";
  const others = team.allowances.filter((other) => other !== line).map((other, index) =>
    h(
      "tr.minor",
      { key: `${id} ${index}` },
      h("td", other.resource === "memory" ? other.note : other.resource.toUpperCase()),
      h("td", meter(other, colour(id))),
      amount(showOf(other)(other.used)),
      h("td"),
      limits(other),
      h("td", { colspan: 3 }),
    ),
  );
  const main = h(
    "tr",
    { key: id },
    h("th", { scope: "row" }, teamLink(id), h("span.note", { class: line.problem && "bad" }, line.problem ?? about)),
    h("td.wide", meter(line, colour(id))),
    amount(size(line.used)),
    amount(pods.measured_mib > 0 && partly + size(pods.used_mib)),
    limits(line),
    amount(pods.idle > 0 && link("pods", size(pods.idle_mib), "idle")),
    amount(pods.placed > 0 && link("pods", number(pods.placed))),
    amount(pods.waiting > 0 && link("queue", number(pods.waiting))),
  );
  return [main, others];
}

function pools(lines) {
  const rows = lines.map((line) =>
    h(
      "tr",
      { key: `${line.kind} ${line.name} ${line.resource}` },
      h("th", { scope: "row" }, h("span.dim", `${line.kind} `), line.name),
      h("td.wide", meter(line, "var(--accent)")),
      amount(showOf(line)(line.used)),
      amount(line.limit !== null && showOf(line)(line.limit)),
      h("td", line.problem ? tag(line.problem, "bad") : h("span.dim", line.note)),
    ),
  );
  return table("Pools and queues", ["Pool or Volcano queue", "", ">Granted", ">Of", ""], rows);
}
