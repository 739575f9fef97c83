// The budgets, the rollouts, the open incidents and the parked machines.

import { h } from "./dom.js";
import { fleet } from "./feed.js";
import { age, counted, duration, list, nodeLink, number, remarks, section } from "./parts.js";

/** The largest budget that is drawn slot by slot. */
const SLOTS = 32;
const NODES_AHEAD = 3;
const INCIDENTS = 50;
const PARKED = 10;

export function overview() {
  const { pools, rollouts, incidents, parked, sharedCauses } = fleet;
  const orElse = (items, text) => items.length === 0 && h("p.dim", text);
  return [
    h("h2.unseen", "Overview"),
    section("Budgets", 0, sharedCauses.map(sharedCause), pools.map(pool), orElse(pools, "There is no FleetPolicy, so faults are only reported.")),
    section("Rollouts", 0, rollouts.map(rollout), orElse(rollouts, "There is no rollout.")),
    section("Open incidents", incidents.length, list(incidents, INCIDENTS, incident, "incidents"), orElse(incidents, "None.")),
    parked.length > 0 && section("Parked", parked.length, list(parked, PARKED, machine, "parked machines")),
  ];
}

/** Parts of `total`, side by side. The text beside a bar says the same. A part that is not nothing can be seen. */
function bar(total, parts) {
  const widths = parts.map(([, count]) => (count > 0 ? Math.max(1.5, (100 * count) / total) : 0));
  const scale = 100 / Math.max(100, widths.reduce((sum, width) => sum + width));
  let x = 0;
  const rectangles = parts.map(([kind], index) => {
    const [from, width] = [x, widths[index] * scale];
    x += width;
    return width > 0 && h(`rect.${kind}`, { x: `${from}%`, width: `${width}%`, height: "100%" });
  });
  return h("svg.bar", { "aria-hidden": "true" }, rectangles);
}

const sharedCause = ({ scope, message }) => h("p.problem", { "data-key": scope }, message);
const parkedLine = (count) => count > 0 && h("p.dim", `${number(count)} parked`);

function pool({ name, mode, nodes, allowedOut, reservedForRepairs, out, parked, repairsWaiting, breakerTripped }) {
  const total = Math.max(allowedOut, out.length);
  const slot = (_, index) => h(index >= allowedOut ? "i.over" : index < out.length ? "i.used" : "i");
  const gauge =
    total <= SLOTS
      ? h("div.slots", { "aria-hidden": "true" }, Array.from({ length: total }, slot))
      : bar(total, [["used", Math.min(out.length, allowedOut)], ["stuck", out.length - allowedOut]]);
  const isFull = out.length >= allowedOut && nodes > 0;
  return h(
    "article",
    { "data-key": name },
    h("div.line", h("h4", name), h("span.dim", `${counted(nodes, "node")} · ${mode}`)),
    gauge,
    h(
      "div.line",
      h("span", h("b", number(out.length)), ` out, ${number(allowedOut)} allowed`, isFull && h("span.tag.warn", "full")),
      reservedForRepairs > 0 && h("span.dim", `${number(reservedForRepairs)} for repairs`),
    ),
    parkedLine(parked),
    breakerTripped && h("p.problem", "The breaker has tripped"),
    repairsWaiting > 0 && h("p.problem", `${counted(repairsWaiting, "repair")} waiting for room`),
  );
}

function rollout(view) {
  const { name, kind, status, packages, nodes, complete, inProgress, stuck, parked, secondsLeft, problem, outdated, ahead } = view;
  const tone = { in_progress: ".busy", erroring: ".bad", blocked: ".bad" }[status] ?? "";
  const head = h("div.line", h("h4", { title: `${kind} ${name}` }, name), h(`span.tag${tone}`, status.replace("_", " ")));
  if (status === "complete") return h("article.done", { "data-key": name }, head, parkedLine(parked));
  return h(
    "article",
    { "data-key": name },
    head,
    h("p.dim.cut", { title: packages }, packages),
    bar(nodes, [["done", complete], ["busy", inProgress], ["stuck", stuck]]),
    h("p", h("b", number(complete)), ` of ${number(nodes)} complete`, parked > 0 && h("span.dim", ` · ${number(parked)} parked`)),
    h(
      "div.line.dim",
      h("span", `${number(inProgress)} at work`, stuck > 0 && [" · ", h("b.bad", `${number(stuck)} stuck`)]),
      secondsLeft != null && h("span", `about ${duration(secondsLeft)} left`),
    ),
    problem && h("p.problem", problem),
    outdated && h("p.problem", outdated),
    remarks(ahead, NODES_AHEAD, `ahead in ${name}`),
  );
}

function machine({ name, node, hasNode, phase, since, reason, message }) {
  const remarks = [phase === "Returning" && "returning · ", !hasNode && "no Node · "];
  return h(
    "li.item",
    { "data-key": name, title: message },
    h("div.line", nodeLink(node), h("span.dim", remarks, age(since))),
    h("p.dim.brief", reason),
  );
}

function incident({ name, node, phase, since, faults, message }) {
  return h(
    "li.item",
    { "data-key": name, title: message },
    h("div.line", nodeLink(node), h("span.dim", h(phase === "NeedsPerson" ? "b.bad" : "span", phase), since && [" · ", age(since)])),
    h("p.dim.brief", faults[0], faults.length > 1 && ` and ${faults.length - 1} more`),
  );
}
