// A file that an agent attached, or a screenshot that it took. Its artifact holds it as Base64.

import { Refusal } from "../model/source.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { button, part } from "./parts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {{name: string, ref: string, bytes: number, media_type: string}} Attachment */

/** Not SVG, which is a document. */
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PREVIEWED_BYTES = 4 * 1024 * 1024;
const KEPT_FOR_SAVING_MS = 60_000;

/**
 * @param {Page} page
 * @param {import("../model/outline.js").LogRecord} record
 */
export function attachmentPart(page, record) {
  /** @type {Attachment | undefined} */
  const file = record.kind === "tool_call" ? record.meta?.attachment : undefined;
  if (typeof file?.name !== "string" || typeof file.ref !== "string") return undefined;
  const data = PICTURES.includes(file.media_type) && file.bytes <= PREVIEWED_BYTES && page.artifact(file.ref);
  return part("Attachment", [
    button(`Download ${file.name} (${counted(file.bytes, "byte")})`, () => download(page, file)),
    typeof data === "string" && h("img.attached", { src: `data:${file.media_type};base64,${data}`, alt: file.name }),
  ]);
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
    page.toast(error instanceof Refusal ? error.message : `${file.name} is damaged, and cannot be saved.`);
  }
}
