// A team keeps its colour for as long as the page is open.

export const COLOURS = 10;
const given = new Map();

export function assignColours(teams) {
  const largestFirst = teams.toSorted((one, other) => other.coloured_mib - one.coloured_mib);
  // Where there are more teams than colours, at least the largest all differ.
  for (const team of teams.length > COLOURS ? largestFirst : teams) colour(team.id);
}

export function colour(team) {
  if (!given.has(team)) given.set(team, given.size % COLOURS);
  return `var(--team-${given.get(team)})`;
}

export const forgetColours = () => given.clear();
