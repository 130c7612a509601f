import { byId } from "./dom.js";

const LEAST_MS = 4000;
const MS_A_CHARACTER = 60;

let timer = 0;

/** Says something for about as long as it takes to read. @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(timer);
  timer = setTimeout(() => byId("toast").replaceChildren(), Math.max(LEAST_MS, MS_A_CHARACTER * text.length));
}
