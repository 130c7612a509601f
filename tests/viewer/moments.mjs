// Reads {times, typed} from stdin, and prints where "Go to" takes each text in a log of records at those times.

import { text } from "node:stream/consumers";
import { Outline } from "../../viewer/felix_viewer/static/model/outline.js";
import { offsetFor } from "../../viewer/felix_viewer/static/ui/moments.js";

process.env.TZ = "UTC";
const { times, typed } = JSON.parse(await text(process.stdin));
const outline = new Outline();
for (const [at, time_ms] of times.entries()) outline.add({ offset: at + 1, time_ms, by: null, kind: "mail_read" });
process.stdout.write(JSON.stringify(typed.map((each) => offsetFor(each, outline))));
