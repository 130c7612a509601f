// The detail of whatever is selected, as it stood at the playhead.

import { agentDetail } from "./agent_detail.js";
import { changeDetail } from "./change_detail.js";
import { h } from "./dom.js";
import { entryDetail } from "./entry_detail.js";
import { recordDetail } from "./record_detail.js";
import { taskDetail } from "./task_detail.js";

const DETAILS = {
  task: taskDetail,
  agent: agentDetail,
  entry: entryDetail,
  record: recordDetail,
  change: changeDetail,
};

/**
 * @param {import("./page.js").Page} page
 * @param {import("./page.js").Selection} selection
 */
export function detailOf(page, { type, id }) {
  return h("article", { key: `${type} ${id}` }, DETAILS[type](page, id));
}
