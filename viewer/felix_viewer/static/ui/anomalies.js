// What the scan found in a service's turns, and what was done about it.

import { h } from "./dom.js";
import { clock, date } from "./format.js";
import { glyph, pill } from "./parts.js";

/** @typedef {Record<string, any>} Answer */

/** The anomaly for which the canary gets no turns, if that is why. @param {Answer} service */
export function rollbackOf({ canary, weight, anomalies }) {
  if (!canary || weight) return undefined;
  return /** @type {Answer[]} */ (anomalies).find(({ version, rolled_back }) => rolled_back && version === canary);
}

/** @param {Answer} service */
export function rollbackNotice(service) {
  const { canary, stable } = service;
  return (
    rollbackOf(service) &&
    h(
      "p.rolled-back",
      { key: "rolled back", role: "status" },
      glyph("trouble"),
      h(
        "span",
        {},
        h("b", {}, `The canary, version ${canary}, was rolled back.`),
        ` Its share is 0%, and version ${stable} takes its place. Deploy a mended version, or give it a share to try it again.`,
      ),
    )
  );
}

/** @param {Answer} anomaly */
export function anomalyRow({ time_ms, version, text, rolled_back }) {
  return h(
    "div.item",
    { key: `${time_ms} ${version}` },
    h("div", {}, h("p", {}, text), h("p.muted", {}, `${date(time_ms)}, ${clock(time_ms)}`)),
    rolled_back ? pill("trouble", "Rolled back") : h("span.pill", {}, "Not rolled back"),
  );
}
