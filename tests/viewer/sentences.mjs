// Reads records from stdin. Prints the bare words of each, and its sentence on the page with <b> and <q> spelt out.

import { text } from "node:stream/consumers";
import { Outline } from "../../viewer/felix_viewer/static/model/outline.js";
import { mark } from "../../viewer/felix_viewer/static/model/sentence_table.js";
import { sentence, toneOf, words } from "../../viewer/felix_viewer/static/ui/sentences.js";

const spell = (leaves, element) =>
  leaves.map((leaf) => (leaf?.tag ? element(leaf.tag, leaf.children.join("")) : leaf || "")).join("");
const outline = new Outline();
const told = JSON.parse(await text(process.stdin)).map((record) => {
  if (record.kind === "task_posted") outline.add(record);
  return {
    words: spell(words(record), (tag, inner) => (tag === "q" ? `"${inner}"` : inner)),
    page: spell(sentence(record, outline), (tag, inner) => `<${tag}>${inner}</${tag}>`),
    mark: mark(record),
    tone: toneOf(mark(record)),
  };
});
process.stdout.write(JSON.stringify(told));
