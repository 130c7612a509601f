// A file that an agent attached, or a screenshot that it took. Its artifact holds it as Base64.

import { isPicture } from "../model/messages.js";
import { Refusal } from "../model/source.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { button } from "./parts.js";
import { toast } from "./toast.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {{name: string, ref: string, bytes: number, media_type: string}} Attachment */

const PREVIEWED_BYTES = 4 * 1024 * 1024;
const KEPT_FOR_SAVING_MS = 60_000;

/**
 * @param {Page} page
 * @param {import("../model/outline.js").LogRecord} record
 */
export function attachmentOf(page, record) {
  /** @type {Attachment | undefined} */
  const file = record.kind === "tool_call" ? record.meta?.attachment : undefined;
  if (typeof file?.name !== "string" || typeof file.ref !== "string") return undefined;
  const start = `data:${file.media_type};base64,`;
  const data = isPicture(start) && file.bytes <= PREVIEWED_BYTES && page.texts.get(file.ref);
  return h(
    "div.attachment",
    { key: "attachment" },
    button(`Download ${file.name} (${counted(file.bytes, "byte")})`, () => download(page, file)),
    typeof data === "string" && h("img.attached", { src: start + data, alt: file.name }),
  );
}

/**
 * @param {Page} page
 * @param {Attachment} file
 */
async function download(page, file) {
  try {
    const binary = atob(await page.player.source.artifact(file.ref));
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
    // Never under its own type, with which a browser might open it as a page of this origin.
    const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: file.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEPT_FOR_SAVING_MS);
  } catch (error) {
    toast(error instanceof Refusal ? error.message : `${file.name} is damaged, and cannot be saved.`);
  }
}
