// Short names for the nodes whose own are too long for a list, as a cloud's are. No two nodes get the same one.

const LONGEST = 24;
const KEPT = 15;

let shortNames = new Map();

/** A cloud's names share their domain and their beginning, so those go. */
function shorten(name) {
  const host = name.split(".")[0];
  const end = host.slice(-KEPT);
  return (host.length > LONGEST ? `…${end.replace(/^[^-]*-(?=.{8})/, "")}` : host) + (host === name ? "" : "…");
}

/** Takes in the names of the whole fleet. Those that would be cut to the same text stay whole. */
export function learnNames(names) {
  const groups = [...Map.groupBy(names.filter((name) => name.length > LONGEST), shorten)];
  shortNames = new Map(groups.filter(([, alike]) => alike.length === 1).map(([short, [name]]) => [name, short]));
}

export const shortName = (name) => shortNames.get(name) ?? name;

/** A node's summary for a list. An incident is named after its node, and would leave no room for the reason. */
export const shortSummary = ({ name, summary }) => summary.replace(`/${name}`, `/${shortName(name)}`);
