// A job or a pod in the panel: what Haulout and the hardware did to it.

import { h } from "./dom.js";
import { detail, moments } from "./node.js";
import { dateAndTime, list, nodeLink, section, workloadLink } from "./parts.js";

const LISTED = 5;
const NODES = 8;

/** The jobs and pods that a search has found. */
export function workloadList(workloads) {
  const row = (name) => h("li.item", { "data-key": name }, workloadLink(name, name), h("p.dim.brief", "See what happened to it"));
  return workloads.length > 0 && h("div.found", section("Jobs and pods", 0, list(workloads, LISTED, row, "workloads")));
}

export function workloadDetail(name, history) {
  return detail(name, history.excuse("its history"), history.value && answer(history.value));
}

function answer({ workload, verdict, wholeSince, nodes, moments: all }) {
  const row = (node) => h("li.remark", { "data-key": node }, nodeLink(node));
  return [
    h("p.verdict", verdict),
    wholeSince && h("p.hint", `The record is whole since ${dateAndTime(wholeSince)}.`),
    nodes.length > 0 && section("Its nodes", nodes.length, list(nodes, NODES, row, `nodes of ${workload}`)),
    all.length > 0 && section("Timeline", 0, moments(workload, all)),
  ];
}
