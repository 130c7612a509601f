// What stands between a task and its start.

/** @typedef {import("./run_state.js").RunState} RunState */
/**
 * @typedef {object} Blockers
 * @property {Set<string>} ancestors The unfinished tasks that it needs, however far back.
 * @property {string[]} causes Those among them that are dead or cancelled. If none is, those that wait for no other.
 * @property {boolean} stuck Whether they are dead or cancelled, so that a person has to act.
 */

/** @type {{runState: RunState, offset: number, id: string, blockers: Blockers} | undefined} */
let last;

/**
 * @param {RunState} runState
 * @param {string} id
 */
export function blockersOf(runState, id) {
  if (last?.runState !== runState || last.offset !== runState.offset || last.id !== id)
    last = { runState, offset: runState.offset, id, blockers: search(runState, id) };
  return last.blockers;
}

/**
 * @param {RunState} runState
 * @param {string} id
 */
export function unfinishedNeeds(runState, id) {
  return runState.outline.task(id).after.filter((each) => (runState.status(each) ?? "done") !== "done");
}

/**
 * @param {RunState} runState
 * @param {string} id
 * @returns {Blockers}
 */
function search(runState, id) {
  const ancestors = new Set(runState.status(id) ? unfinishedNeeds(runState, id) : []);
  const [failed, leading] = /** @type {string[][]} */ ([[], []]);
  // A set's iterator also visits what is added on the way, so the nearest come first.
  for (const each of ancestors) {
    const [status, needs] = [runState.status(each), unfinishedNeeds(runState, each)];
    if (status === "dead" || status === "cancelled") failed.push(each);
    else if (!needs.length) leading.push(each);
    for (const need of needs) ancestors.add(need);
  }
  return { ancestors, causes: failed.length ? failed : leading, stuck: failed.length > 0 };
}
