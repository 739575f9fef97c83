// What the person has chosen, and the wiring between that, the feed and the parts of the page.

import { clean, h, show } from "./dom.js";
import { fleet, follow } from "./feed.js";
import { NARROW } from "./fit.js";
import { FleetMap } from "./map.js";
import { nodeDetail, nodeList, worstFirst } from "./node.js";
import { overview } from "./overview.js";
import { clock, counted, glyph, isQuiet, nodeHash, number, toggleList, workloadHash } from "./parts.js";
import { Past } from "./past.js";
import { Remote } from "./remote.js";
import { awaitedPods, hasWords, namedWorkload, wordsOf } from "./search.js";
import { workloadDetail, workloadList } from "./workload.js";

const COPIED_MS = 2_000;
const TIMELINE_MS = 30_000;
const WORKLOAD_MS = 60_000;
/** The map of a larger fleet needs the plot's room, so there the plot begins closed. */
const ROOM_FOR_PLOT = 2_000;

const element = (id) => document.getElementById(id);
const [search, panel, mapElement] = ["search", "panel", "map"].map(element);
const main = document.querySelector("main");
const past = new Past(element("past"));
const map = new FleetMap(mapElement, element("tip"), choose);

/** The states that are filtered for. None means all. */
const states = new Set();
let words = [];
/** The name of the chosen node, or else of the chosen job or pod. The address owns them, so that they can be linked to. */
let chosen = null;
let workload = null;
/** What is on record about that choice. */
let record;
/** How far a narrow page was scrolled when the panel covered it. */
let scrolled = 0;
let copied;
/** The nodes of the panel's list, and how many are in each state. They are worked out only when something changes. */
let listed = [];
let counts = new Map();
/** The jobs and pods that the search has found. */
let workloads = [];

const isFiltered = () => states.size > 0 || words.length > 0;

const matches = (node) => (states.size === 0 || states.has(node.state)) && hasWords(node, words);

function tally() {
  const nodes = [...fleet.nodes.values()];
  listed = worstFirst(nodes.filter(isFiltered() ? matches : (node) => !isQuiet(node.state)));
  const [named, pods] = [namedWorkload(search.value, listed), awaitedPods(words, listed)];
  workloads = [...new Set([named, ...pods])].filter(Boolean);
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

/** A few words on whether what is on show is current, and if it is not, a banner. */
function freshness() {
  const { link, stale, heardAt } = fleet;
  const from = heardAt && ` What you see is from ${clock(stale?.since ?? heardAt)}.`;
  if (link === "lost") {
    const remedy = " This page keeps trying. If you have started it again, open the new address that it printed.";
    return ["Not connected", [h("b", "The connection to haulout ui is lost."), from, remedy]];
  }
  if (stale) return ["Stale", [h("b", "This page is out of date."), from, ` Cause: ${stale.cause}.`]];
  return [link === "open" ? "Live" : "Connecting"];
}

function drawHeader() {
  const [word, banner] = freshness();
  document.body.classList.toggle("lost", banner != null);
  document.body.classList.toggle("live", word === "Live");
  show(element("link"), word);
  show(element("lost"), banner && h("p.banner", banner));
  const cluster = fleet.cluster?.context ?? fleet.cluster?.server;
  show(element("cluster"), cluster && [h("span.unseen", "Cluster "), h("b", cluster)]);
  const stuck = word === "Live" && counts.get("needsPerson");
  const news = banner ? word : stuck && `${number(stuck)} ${fleet.states.get("needsPerson")}`;
  document.title = clean([news, chosen ?? workload, cluster, "Haulout"].filter(Boolean).join(" · "));
}

function panelContent() {
  if (chosen) return nodeDetail(chosen, record, copied);
  if (workload) return workloadDetail(workload, record);
  return [workloadList(workloads), nodeList(listed, isFiltered())];
}

function draw() {
  drawHeader();
  if (!fleet.heardAt) return;
  const facts = [`API server ${fleet.cluster.server}`, `namespace ${fleet.namespace}`, fleet.leader && `leader ${fleet.leader}`];
  show(element("about"), h("b", counted(fleet.nodes.size, "node")), ` · ${facts.filter(Boolean).join(" · ")}`);
  show(element("warnings"), fleet.warnings.map((warning) => h("p.banner", h("b", "Warning: "), warning)));
  show(element("overview"), overview());
  show(element("legend"), legend());
  show(panel, panelContent());
  map.choose(chosen);
  map.mark((workload && record.value?.nodes) || []);
  record?.refresh();
  past.draw();
}

const say = (text) => show(element("spoken"), text);

function choose(name) {
  location.hash = name ? nodeHash(name) : "";
}

function tellVerdict() {
  draw();
  if (workload) say(record.error ?? record.value?.verdict);
}

function readAddress() {
  const [wasInPanel, wasOpen] = [panel.contains(document.activeElement), record != null];
  const read = (name) => new URLSearchParams(location.hash.slice(1)).get(name)?.trim() || null;
  chosen = read("node")?.toLowerCase() ?? null;
  workload = chosen ? null : read("workload");
  record = chosen
    ? new Remote("timeline", chosen, TIMELINE_MS, draw)
    : workload && new Remote("workload", workload, WORKLOAD_MS, tellVerdict);
  if (!wasOpen) scrolled = main.scrollTop;
  main.classList.toggle("chosen", record != null);
  draw();
  panel.scrollTop = 0;
  // What had the focus has gone with the panel's old content, or is now behind the panel.
  if (wasInPanel || (record && NARROW.matches)) (record ? panel : mapElement).focus({ preventScroll: true });
  if (!record) main.scrollTop = isFiltered() && !wasInPanel ? 0 : scrolled;
  const node = fleet.nodes.get(chosen);
  if (node) say(`${node.name} is ${fleet.states.get(node.state)}. ${node.summary}`);
}

function refilter() {
  words = wordsOf(search.value);
  map.filter(matches);
  tally();
  draw();
  const also = workloads.length > 0 ? `. Enter opens ${firstFound().name}` : "";
  say(isFiltered() ? `${counted(listed.length, "node")} found${also}` : "Every node is shown");
}

/** What Enter opens. A node's whole name wins over the names that it begins, and a job's or pod's over its nodes. */
function firstFound() {
  const node = fleet.nodes.get(words.join(" ")) ?? (namedWorkload(search.value, listed) ? undefined : listed[0]);
  if (node) return { name: node.name, hash: nodeHash(node.name) };
  return workloads.length > 0 ? { name: workloads[0], hash: workloadHash(workloads[0]) } : undefined;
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
main.addEventListener("click", ({ target }) => {
  if (target.matches("[data-list]")) toggleList(target, draw);
});
search.addEventListener("input", () => {
  refilter();
  // What is found is listed in the panel, which on a narrow page is at the top.
  if (record) choose(null);
  main.scrollTop = 0;
});
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== "ArrowDown") return;
  event.preventDefault();
  const found = event.key === "Enter" && words.length > 0 && firstFound();
  if (found) location.hash = found.hash;
  mapElement.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
    search.select();
  } else if (event.key === "Escape" && record && event.target !== search) {
    choose(null);
  } else if (event.key === "Escape") {
    search.value = "";
    states.clear();
    refilter();
  }
});
addEventListener("hashchange", readAddress);

readAddress();
let isFirst = true;
follow((names) => {
  if (isFirst && fleet.heardAt) {
    isFirst = false;
    element("past").open = fleet.nodes.size <= ROOM_FOR_PLOT || NARROW.matches;
  }
  if (names.includes(chosen)) record.outdate();
  if (names.length > 0) {
    map.update(names);
    tally();
  }
  draw();
});
// Ages go on while nothing changes.
setInterval(() => document.hidden || draw(), 1_000);
