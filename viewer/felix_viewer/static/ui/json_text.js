// JSON as people read it. Numbers stay as they were written, which parsing and writing again would not leave them.

import { excerpt } from "./format.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[{]\s*[\]}]|[[\]{},:]|[^\s"[\]{},:]+/g;
const STRING_FIELD = /"(\w+)":\s*"([^"\\]*(?:\\.[^"\\]*)*)/g;
const TELLING_FIELDS = /^(path|file_path|command|cmd|url|query|pattern|key|question|title)$/;
const DEEPEST = 40;

/**
 * The object or list that a text holds, if it is one.
 * @param {string} text
 * @returns {Record<string, any> | undefined}
 */
export function parsed(text) {
  if (!/^\s*[[{]/.test(text)) return undefined;
  try {
    /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
    const asWritten = (_, value, context) => (typeof value === "number" ? (context?.source ?? value) : value);
    return JSON.parse(text, asWritten);
  } catch {
    return undefined;
  }
}

/** Indents JSON, and leaves any other text alone. @param {string} text */
export function indented(text) {
  if (!parsed(text)) return text;
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST))}`;
  const pieces = (text.match(TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") depth++;
    else if (token === "}" || token === "]") depth--;
    else return token === "," ? `,${newLine()}` : token === ":" ? ": " : token;
    return "{[".includes(token) ? token + newLine() : newLine() + token;
  });
  return pieces.join("");
}

/** JSON with no quotes, braces or escapes. Any other text is left alone. @param {string} text */
export function spelled(text) {
  const value = parsed(text);
  return value ? spelledValue(value) : text;
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function spelledValue(value, depth = 0) {
  if (typeof value !== "object" || value === null) return `${value}`;
  if (depth > DEEPEST || !Object.keys(value).length) return JSON.stringify(value);
  const lines = Object.entries(value).map(([name, each]) => {
    const inner = spelledValue(each, depth + 1).replaceAll("\n", "\n  ");
    if (Array.isArray(value)) return `- ${inner}`;
    return inner.includes("\n") || (typeof each === "object" && Object.keys(each ?? {}).length)
      ? `${name}:\n  ${inner}`
      : `${name}: ${inner}`;
  });
  return lines.join("\n");
}

/** The argument that says most about a call, such as its path. @param {string} text It may be only the start. */
export function gist(text) {
  if (!/^\s*\{/.test(text)) return excerpt(text.slice(0, 1000));
  const fields = [...text.slice(0, 4096).matchAll(STRING_FIELD)];
  const [, , value = ""] = fields.find(([, name]) => TELLING_FIELDS.test(name)) ?? fields[0] ?? [];
  return excerpt(unescaped(value));
}

/** Undoes JSON's escapes, however many times they were made. @param {string} text */
export function unescaped(text) {
  return text.replace(/(?<!\\)\\+(u[0-9a-fA-F]{4}|[nrt"/])/g, (_, code) => {
    if (code[0] === "u") return String.fromCharCode(Number.parseInt(code.slice(1), 16));
    return "nrt".includes(code) ? " " : code;
  });
}
