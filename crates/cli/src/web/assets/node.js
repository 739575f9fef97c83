// The panel beside the map: the chosen node, or else a list of nodes to choose from.

import { h } from "./dom.js";
import { fleet } from "./feed.js";
import { shortSummary } from "./names.js";
import { age, byName, clock, date, list, nodeLink, number, remarks, section, stateName, workloadLink } from "./parts.js";

const LISTED = 100;
/** So that a batch of one state does not bury the others. */
const LISTED_OF_EACH = 4;
const PODS = 8;
const NEIGHBOURS = 5;
const MOMENTS = 200;

/** `nodes`, the most troubled first. */
export function worstFirst(nodes) {
  const order = new Map([...fleet.states.keys()].map((state, index) => [state, index]));
  return nodes.sort((a, b) => order.get(b.state) - order.get(a.state) || byName(a.name, b.name));
}

export function nodeList(nodes, isFiltered) {
  const row = ({ name, state, summary }) =>
    h(
      "li.item",
      { "data-key": name },
      h("div.line", nodeLink(name), h("span.state", { "data-state": state }, fleet.states.get(state))),
      summary && h("p.dim.brief", shortSummary({ name, summary })),
    );
  const byState = [...Map.groupBy(nodes, (node) => node.state).values()];
  const none = isFiltered ? "No node matches." : "No node is out of service or faulty.";
  return h(
    "div.listing",
    h("h2", { id: "panel-title" }, isFiltered ? "Matching nodes" : "Nodes to look at", h("span.count", number(nodes.length))),
    byState.map((alike) => list(alike, byState.length > 1 ? LISTED_OF_EACH : LISTED, row, alike[0].state)),
    nodes.length === 0 && h("p.dim", none),
    h("p.hint", "Choose a node to see what holds it and what you can do. To ask what happened to a job or a pod, search for its NAMESPACE/NAME."),
  );
}

/** What has been chosen, under its name. */
export function detail(name, ...content) {
  const close = h("button.quiet", { type: "button", "data-close": "", "aria-label": `Close ${name}` }, "Close");
  return h("div.detail", { "data-key": name }, h("div.line", h("h2", { id: "panel-title" }, name), close), content);
}

export function nodeDetail(name, timeline, copied) {
  const node = fleet.nodes.get(name);
  return detail(
    name,
    node ? present(node, copied) : absent(name),
    section("Timeline", 0, timeline.excuse("the timeline"), timeline.value && moments(name, timeline.value)),
  );
}

function absent(name) {
  const parked = fleet.parked.find((it) => it.node === name);
  if (!parked) return h("p.dim", "There is no such node on this map.");
  const notes = [parked.reason, parked.message].filter(Boolean).map((note) => h("p.note", note));
  return [h("p.facts", stateName("parked"), h("span.dim", "for ", age(parked.since))), notes];
}

function present(node, copied) {
  const { state, pool, rack, cordon, ready, notes, claims, commands, faults, tests, upToDate } = node;
  const facts = [
    cordon && (cordon === "ours" ? "cordoned by Haulout" : "cordoned by somebody else"),
    !ready && "NotReady",
    rack && `rack ${rack}`,
    pool ? `pool ${pool}` : "under no FleetPolicy",
  ];
  const blind = Object.entries(node.blind);
  return [
    h("p.facts", stateName(state), h("span.dim", facts.filter(Boolean).join(" · "))),
    notes.map((note) => h("p.note", note)),
    section("Claims", 0, claims.map((it) => claim(node, it)), claims.length === 0 && h("p.dim", "Haulout has no claim on it.")),
    faults.length > 0 && section("Faults", 0, h("ul", faults.map(fault))),
    tests.length > 0 && section("Last tests", 0, h("ul", tests.map(result))),
    blind.length > 0 && section("Blind monitors", 0, blind.map(([monitor, why]) => h("p", h("b", monitor), ": ", why))),
    commands.length > 0 && section("What you can do", 0, h("ul", commands.map((it) => command(it, copied)))),
    upToDate.length > 0 && section("Up to date with", 0, h("p", upToDate.join(", "))),
  ];
}

function claim(node, { claim, state, holdsNode, since, about, message, pods, drainingSince, queue }) {
  const row = (label, content) => content && h("div", { "data-key": label }, h("dt", label), h("dd", content));
  const key = `${node.name} ${claim}`;
  const others = (all) => remarks(all.filter((it) => it.node !== node.name), NEIGHBOURS, `${key} queue`);
  const rollout = fleet.rollouts.find((it) => it.name === queue?.rollout);
  const pool = fleet.pools.find((it) => it.name === queue?.pool);
  const isUntold = (text) => !node.faults.some((fault) => fault.summary === text);
  const untold = about.filter(isUntold);
  const pod = (name) => h("li", { "data-key": name }, workloadLink(`pod/${name}`, name));
  return h(
    "article.claim",
    { "data-key": claim, "data-state": state },
    h("div.line", h("h4", claim), since && h("span.dim", holdsNode ? "has held it for " : "has wanted it for ", age(since))),
    h("p.reason", message),
    h(
      "dl",
      row(claim.startsWith("incident/") ? "Fault" : "Package", untold.length > 0 && h("ul", untold.map((text) => h("li", text)))),
      row("Draining", drainingSince && ["for ", age(drainingSince)]),
      row("Pods", pods.length > 0 && list(pods, PODS, pod, `${key} pods`)),
      row("Rollout", rollout?.problem),
      row("Behind", rollout && others(rollout.ahead)),
      row("Out", pool && others(pool.out)),
    ),
  );
}

function result({ test, result, cause, at, nodes, figures }) {
  const measured = figures.map(({ name, value, unit }) => `${name} ${value} ${unit}`.trim()).join(", ");
  const tag = h(result === "failed" || result === "slow" ? "span.tag.bad" : "span.tag", result);
  return h(
    "li.fault",
    { "data-key": test },
    h("p", h("b", test), measured && `: ${measured}`),
    cause && h("p", cause),
    h("p.dim", tag, " ", age(at), " ago", nodes > 1 && ` · on ${nodes} nodes`),
  );
}

function fault({ id, summary, fatal, action, since, dismissed }) {
  const kind = dismissed ? h("span.tag", "dismissed") : fatal ? h("span.tag.bad", "fatal") : h("span.tag", "minor");
  return h("li.fault", { "data-key": id }, h("p", summary), h("p.dim", kind, " ", age(since), ` old · advice: ${action}`));
}

function command({ line, effect }, copied) {
  const label = copied === line ? "Copied" : "Copy";
  const button = h("button.quiet", { type: "button", "data-copy": line, "aria-label": `${label}: ${line}` }, label);
  return h("li.command", { "data-key": line }, h("div", h("code", line), button), h("p.dim", effect));
}

/** The moments of a node, job or pod. The newest come first, under their days. */
export function moments(subject, oldestFirst) {
  const row = ({ time, claim, text, node, pod }, index, all) => {
    const newer = all[index - 1];
    const isNewDay = !newer || date(newer.time) !== date(time);
    const isNewClaim = isNewDay || newer.claim !== claim || newer.node !== node;
    const isUntold = pod && !text.includes(pod) && !subject.endsWith(pod);
    return [
      isNewDay && h("li.day", { "data-key": date(time) }, date(time)),
      h(
        "li.moment",
        { "data-key": `${time} ${text}` },
        h("time", { datetime: time, title: time }, clock(time)),
        h(
          "div",
          isNewClaim && [h("b", claim), node && node !== subject && h("span.dim", ` on ${node}`)],
          h("p", text),
          isUntold && h("p.dim", `pod ${pod}`),
        ),
      ),
    ];
  };
  return list(oldestFirst.toReversed(), MOMENTS, row, `moments of ${subject}`);
}
