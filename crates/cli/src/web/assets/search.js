// What the words in the search box stand for.

import { fleet } from "./feed.js";

const WORKLOAD = /^(?:(pod|job)s?\/)?([a-z0-9-]+)\/([^/\s]+)$/i;
const KIND = /^(?:pod|job)s?\/(?=.*\/)/;

export const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);

/** The claims name a pod without its kind. */
const hasAll = (text, words) => words.every((word) => text.includes(word.replace(KIND, "")));

export function hasWords(node, words) {
  if (words.length === 0) return true;
  const claims = node.claims.flatMap((claim) => [claim.claim, claim.message, ...claim.about, ...claim.pods]);
  const faults = node.faults.map((fault) => fault.summary);
  const texts = [node.name, fleet.states.get(node.state), node.rack, node.pool, node.summary, ...claims, ...faults];
  return hasAll(texts.join(" ").toLowerCase(), words);
}

/** The job or pod that `text` names in full. With no kind it is a job, which also matches a pod of that name. */
export function namedWorkload(text, nodes) {
  const [whole, kind, namespace, name] = WORKLOAD.exec(text.trim()) ?? [];
  if (!whole) return undefined;
  // `rollout/driver` has the same shape.
  if (nodes.some((node) => node.claims.some(({ claim }) => claim.startsWith(whole.toLowerCase())))) return undefined;
  // A job's name may be a label's value, in which capitals count.
  return `${kind ?? "job"}/${namespace}/`.toLowerCase() + name;
}

/** The pods with these words that the drains of `nodes` wait for. */
export function awaitedPods(words, nodes) {
  const pods = words.length > 0 ? nodes.flatMap((node) => node.claims.flatMap((claim) => claim.pods)) : [];
  return [...new Set(pods.filter((pod) => hasAll(pod.toLowerCase(), words)))].map((pod) => `pod/${pod}`);
}
