// Reads {records, pages, restart} from stdin, and prints what the page's model makes of them.

import { text } from "node:stream/consumers";
import { Outline } from "../../viewer/felix_viewer/static/model/outline.js";
import { RunState } from "../../viewer/felix_viewer/static/model/run_state.js";

const { records, pages, restart } = JSON.parse(await text(process.stdin));
const live = new Outline();
let runState = new RunState(live);
const snapshots = records.map((record) => {
  live.add(record);
  if (record.offset === restart.offset + 1) runState = new RunState(live, restart);
  runState.fold(record);
  return { ...runState.snapshot(), counts: { ...runState.counts } };
});

const paged = new Outline();
for (const page of pages) paged.addPage(page);
// Forward and back again, so that edits are undone too.
for (const outline of [live, paged]) for (const offset of [outline.head, restart.offset]) outline.editTo(offset);
const outlines = [live, paged].map((outline) => ({
  columns: [outline.kind, outline.agent, outline.subject, outline.time, outline.beat].map((column) => [
    ...column.subarray(1, outline.head + 1),
  ]),
  names: [outline.kinds.list, outline.agents.list, outline.keys.list],
  tasks: outline.tasks,
  spend: outline.spend,
}));
process.stdout.write(JSON.stringify({ snapshots, outlines }));
