// The page's copy of the fleet.

import { learnNames } from "./names.js";

// The server speaks every second. The page says so when it has not, and later tries another connection.
const SILENCE_MS = 4_000;
const GIVE_UP_MS = 15_000;
const RETRY_MS = 2_000;

export const fleet = {
  /** Each state's word, from the least troubled on. It is empty until the first update. */
  states: new Map(),
  nodes: new Map(),
  cluster: null,
  /** Since when, and why, the server has not followed the cluster. */
  stale: null,
  namespace: "",
  leader: null,
  warnings: [],
  pools: [],
  rollouts: [],
  incidents: [],
  parked: [],
  sharedCauses: [],
  heardAt: null,
  /** To the server: "connecting", "open" or "lost". */
  link: "connecting",
};

/** Takes an update in, and returns the names of the nodes that came, changed or went. */
function apply({ states, nodes = [], gone = [], ...parts }) {
  if (states) {
    // A connection begins with the whole fleet.
    const named = new Set(nodes.map((node) => node.name));
    gone = [...fleet.nodes.keys()].filter((name) => !named.has(name));
    fleet.states = new Map(states);
  }
  const hasOtherNodes = gone.length > 0 || nodes.some((node) => !fleet.nodes.has(node.name));
  for (const name of gone) fleet.nodes.delete(name);
  for (const node of nodes) fleet.nodes.set(node.name, node);
  if (hasOtherNodes) learnNames([...fleet.nodes.keys()]);
  Object.assign(fleet, parts, { heardAt: new Date(), link: "open" });
  return [...gone, ...nodes.map((node) => node.name)];
}

/** Keeps `fleet` up to date, and calls `changed` with the names of the nodes that each update touched. */
export function follow(changed) {
  let source, timer, silence;
  const after = (delay, action) => {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  };
  const become = (link) => {
    clearTimeout(silence);
    fleet.link = link;
    changed([]);
  };
  const awaitWord = () => {
    clearTimeout(silence);
    // A large fleet's first update may take longer, and until it comes nothing is on show.
    if (fleet.heardAt) silence = setTimeout(become, SILENCE_MS, "lost");
    after(GIVE_UP_MS, lose);
  };
  const lose = () => {
    source.close();
    after(RETRY_MS, connect);
    become("lost");
  };
  const connect = () => {
    source?.close();
    clearTimeout(timer);
    // A browser allows six connections to one server, so a tab that nobody sees gives its own up.
    if (document.hidden) return become("connecting");
    source = new EventSource("updates");
    source.onerror = lose;
    source.onmessage = ({ data }) => {
      const names = apply(JSON.parse(data));
      changed(names);
      awaitWord();
    };
    awaitWord();
  };
  document.addEventListener("visibilitychange", connect);
  connect();
}
