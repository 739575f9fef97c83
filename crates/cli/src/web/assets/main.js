// What the person has chosen, and the wiring between that, the feed and the parts of the page.

import { clean, h, show } from "./dom.js";
import { Timeline, fleet, follow } from "./feed.js";
import { FleetMap } from "./map.js";
import { nodeDetail, nodeList, worstFirst } from "./node.js";
import { overview } from "./overview.js";
import { clock, counted, glyph, isQuiet, nodeHash, number } from "./parts.js";

const COPIED_MS = 2_000;

const element = (id) => document.getElementById(id);
const [search, panel, mapElement] = ["search", "panel", "map"].map(element);
const map = new FleetMap(mapElement, element("tip"), choose);

/** The states that are filtered for. None means all. */
const states = new Set();
let words = [];
/** The chosen node's name. The address owns it, so that it can be linked to. */
let chosen = null;
let timeline;
let copied;
/** The nodes of the panel's list, and how many are in each state. They are worked out only when something changes. */
let listed = [];
let counts = new Map();

const isFiltered = () => states.size > 0 || words.length > 0;

function matches(node) {
  if (states.size > 0 && !states.has(node.state)) return false;
  if (words.length === 0) return true;
  const claims = node.claims.flatMap((claim) => [claim.claim, claim.message, ...claim.about, ...claim.pods]);
  const faults = node.faults.map((fault) => fault.summary);
  const text = [node.name, node.rack, node.pool, node.summary, ...claims, ...faults].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

function tally() {
  const nodes = [...fleet.nodes.values()];
  listed = worstFirst(nodes.filter(isFiltered() ? matches : (node) => !isQuiet(node.state)));
  counts = new Map();
  for (const { state } of nodes) counts.set(state, (counts.get(state) ?? 0) + 1);
}

function legend() {
  return [...fleet.states].reverse().map(([state, word]) => {
    const count = counts.get(state) ?? 0;
    const attributes = { type: "button", "data-key": state, "data-none": !count, "aria-pressed": String(states.has(state)) };
    return h("button", attributes, glyph(state), h("b", number(count)), ` ${word}`);
  });
}

function drawConnection() {
  const { isLost, heardAt } = fleet;
  document.body.classList.toggle("lost", isLost);
  document.body.classList.toggle("live", !isLost && heardAt != null);
  show(element("link"), isLost ? "Not connected" : heardAt ? "Live" : "Connecting");
  const lost = [
    h("b", "The connection to haulout ui is lost."),
    heardAt && ` What you see is from ${clock(heardAt)}.`,
    " This page keeps trying. If you have started it again, open the new address that it printed.",
  ];
  show(element("lost"), isLost && h("p.banner", lost));
  const stuck = counts.get("needsPerson");
  const news = isLost ? "Not connected" : stuck && `${number(stuck)} ${fleet.states.get("needsPerson")}`;
  document.title = clean([news, chosen, "Haulout"].filter(Boolean).join(" · "));
}

function draw() {
  drawConnection();
  if (!fleet.heardAt) return;
  const leader = fleet.leader ? ` · leader ${fleet.leader}` : "";
  show(element("about"), h("b", counted(fleet.nodes.size, "node")), ` · namespace ${fleet.namespace}${leader}`);
  show(element("warnings"), fleet.warnings.map((warning) => h("p.banner", h("b", "Warning: "), warning)));
  show(element("overview"), overview());
  show(element("legend"), legend());
  show(panel, chosen ? nodeDetail(chosen, timeline, copied) : nodeList(listed, isFiltered()));
  map.choose(chosen);
  timeline?.refresh();
}

const say = (text) => show(element("spoken"), text);

function choose(name) {
  location.hash = name ? nodeHash(name) : "";
}

function readAddress() {
  const wasInPanel = panel.contains(document.activeElement);
  chosen = new URLSearchParams(location.hash.slice(1)).get("node")?.trim().toLowerCase() || null;
  timeline = chosen && new Timeline(chosen, draw);
  draw();
  panel.scrollTop = 0;
  // What had the focus has gone with the panel's old content.
  if (wasInPanel) (chosen ? panel : mapElement).focus();
  const node = fleet.nodes.get(chosen);
  if (node) say(`${node.name} is ${fleet.states.get(node.state)}. ${node.summary}`);
}

function refilter() {
  words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  map.filter(matches);
  tally();
  draw();
  say(isFiltered() ? `${counted(listed.length, "node")} found` : "Every node is shown");
}

async function copy(button) {
  const code = button.previousSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    getSelection().selectAllChildren(code);
    return say("The browser would not copy the command, so it is selected.");
  }
  copied = button.dataset.copy;
  say("Copied");
  draw();
  setTimeout(() => (copied = undefined), COPIED_MS);
}

element("skip").addEventListener("click", () => mapElement.focus());
element("legend").addEventListener("click", ({ target }) => {
  const state = target.closest("button")?.dataset.key;
  if (!state) return;
  if (!states.delete(state)) states.add(state);
  refilter();
});
panel.addEventListener("click", ({ target }) => {
  if (target.matches("[data-close]")) choose(null);
  if (target.matches("[data-copy]")) copy(target);
});
search.addEventListener("input", refilter);
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== "ArrowDown") return;
  event.preventDefault();
  const found = fleet.nodes.get(words.join(" ")) ?? listed[0];
  if (event.key === "Enter" && words.length > 0 && found) choose(found.name);
  mapElement.focus();
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
    search.select();
  } else if (event.key === "Escape" && chosen && event.target !== search) {
    choose(null);
  } else if (event.key === "Escape") {
    search.value = "";
    states.clear();
    refilter();
  }
});
addEventListener("hashchange", readAddress);

readAddress();
follow((names) => {
  if (names.includes(chosen)) timeline.outdate();
  if (names.length > 0) {
    map.update(names);
    tally();
  }
  draw();
});
// Ages go on while nothing changes.
setInterval(() => document.hidden || draw(), 1_000);
