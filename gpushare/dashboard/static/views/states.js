// What the page says when it is not live.

import { h } from "../dom.js";
import { moment } from "../format.js";
import { route } from "../route.js";

const COMMAND = h("code", "gpushare dashboard");
const RETRIES = "This page keeps trying.";

export const STATES = {
  live: { label: "Live", tone: "good" },
  loading: { label: "Loading", title: "Reading the cluster…" },
  disconnected: { label: "Disconnected", tone: "bad", title: "The API server cannot be reached", then: RETRIES },
  "logging-in": {
    label: "Logging in",
    tone: "warn",
    title: "Your login waits for you",
    then: ["Answer the prompt in the terminal of ", COMMAND, ", or in the window that it opened."],
  },
  "logged-out": { label: "Logged out", tone: "bad", title: "You are not logged in to this cluster", then: RETRIES },
  forbidden: { label: "Forbidden", tone: "bad", title: "You may not read this cluster", then: RETRIES },
  "not-installed": { label: "Not installed", tone: "warn", title: "This cluster has no gpushare", then: RETRIES },
  "no-context": {
    label: "No such context",
    tone: "warn",
    get title() {
      return `Your kubeconfig has no context "${route.context}"`;
    },
    then: "If you know that cluster by another name, choose it above. The link then opens there.",
  },
  locked: {
    label: "Locked",
    tone: "warn",
    title: "This browser does not have the dashboard's key",
    then: ["Open the address that your own ", COMMAND, " printed. This page then opens by itself."],
  },
  stopped: {
    label: "Stopped",
    tone: "bad",
    title: "The dashboard has stopped",
    then: ["Run ", COMMAND, " again."],
  },
};

/** In place of the page, when nothing is known. */
export function blank({ state, message }) {
  const { title, then } = STATES[state];
  return h("div.blank", h("h2", title), message && h("p", cause(message)), then && h("p.dim", then));
}

/** Above figures that are no longer live. */
export function banner({ state, message }, lastLive) {
  if (state === "live") return null;
  const { title, then } = STATES[state];
  const old = lastLive ? `The figures are those of ${moment(lastLive)}. ` : "The figures may be old. ";
  return h("div.banner", h("p", h("strong", `${title}. `), old, then), message && h("p.dim", cause(message)));
}

/** As the command line would print it, where backticks stand around code. */
const cause = (message) => message.split("`").map((text, index) => (index % 2 ? h("code", text) : text));
