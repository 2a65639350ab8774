// Light or dark: as the system, until the user chooses.

const THEMES = ["auto", "light", "dark"];

export const theme = () => localStorage.getItem("theme") ?? "auto";

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

export function nextTheme() {
  localStorage.setItem("theme", THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  applyTheme();
}
