// The context, whether the page is live, and the theme.

import { h } from "../dom.js";
import { NO_DETAILS, NO_FILTERS, go, route } from "../route.js";
import { nextTheme, theme } from "../theme.js";
import { STATES } from "./states.js";

export function header({ contexts, link }, redraw) {
  const { label, tone } = STATES[link.state];
  const switchTheme = () => {
    nextTheme();
    redraw();
  };
  return [
    h("h1", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "gpushare"),
    contexts.length > 0 && contextSwitch(contexts),
    h("span.link", { id: "link", class: tone }, label),
    h("button.quiet", { onclick: switchTheme, "aria-label": `Theme: ${theme()}` }, "◐", h("span", ` Theme: ${theme()}`)),
  ];
}

function contextSwitch(contexts) {
  // A colleague's link may have another name for the same cluster, and then the rest of it holds.
  const known = contexts.includes(route.context);
  const rest = known ? { ...NO_DETAILS, ...NO_FILTERS } : {};
  return h(
    "select",
    {
      "aria-label": "Context",
      value: known ? route.context : "",
      onchange: (event) => go({ ...rest, context: event.target.value }),
    },
    !known && h("option", { value: "", disabled: true }, "Choose a context"),
    contexts.map((name) => h("option", { key: name, value: name }, name)),
  );
}
