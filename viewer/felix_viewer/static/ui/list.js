// A list of any length, of which only the rows in view exist. It reaches a little further each time it is scrolled.

import { h, render } from "./dom.js";

/** The height of `.row`. */
const ROW_PX = 52;
const ROWS_BEYOND_VIEW = 4;
const ROWS_AHEAD = 300;

export class List {
  #top = 0;
  #height = 0;
  #pinned = 0;
  #page;

  /**
   * @param {import("./page.js").Page} page
   * @param {HTMLElement} element
   */
  constructor(page, element) {
    this.#page = page;
    this.element = element;
    // Measuring in `show` would force a layout on every frame.
    const measure = () => {
      [this.#top, this.#height] = [element.scrollTop, element.clientHeight];
      page.update();
    };
    element.addEventListener("scroll", measure, { passive: true });
    new ResizeObserver(measure).observe(element);
    element.addEventListener("keydown", walk);
  }

  /** How many items `show` has use for. */
  get reach() {
    return Math.ceil((this.#top + this.#height) / ROW_PX) + ROWS_AHEAD;
  }

  /** Where a newest-first list starts: at the playhead, but it holds still for someone who has scrolled down to read. */
  get newest() {
    const { mode, offset } = this.#page.player;
    if (this.#top === 0 || mode === "paused" || offset < this.#pinned) this.#pinned = offset;
    return this.#pinned;
  }

  rewind() {
    this.element.scrollTop = this.#top = 0;
    this.#page.update();
  }

  /**
   * @template Item
   * @param {Item[]} items
   * @param {(item: Item) => import("./dom.js").Shape} row
   * @param {import("./dom.js").Shape} otherwise
   */
  show(items, row, otherwise) {
    const count = Math.ceil(this.#height / ROW_PX) + 2 * ROWS_BEYOND_VIEW;
    const first = Math.max(Math.min(Math.floor(this.#top / ROW_PX) - ROWS_BEYOND_VIEW, items.length - count), 0);
    const rows = h("div.window", { style: { top: `${first * ROW_PX}px` } }, items.slice(first, first + count).map(row));
    const all = h("div", { key: "rows", style: { height: `${items.length * ROW_PX}px` } }, rows);
    render(this.element, items.length ? all : otherwise);
  }
}

/** @param {KeyboardEvent} event */
function walk(event) {
  const row = /** @type {HTMLElement} */ (event.target);
  const next = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
  if (!(row.matches(".row") && next instanceof HTMLElement)) return;
  event.preventDefault();
  next.focus();
}

/**
 * The first items that pass a test.
 * @template Item
 * @param {Iterable<Item>} items
 * @param {number} limit
 * @param {(item: Item) => boolean} [wanted]
 */
export function firstOf(items, limit, wanted = () => true) {
  const found = [];
  for (const item of items) if (wanted(item) && found.push(item) >= limit) break;
  return found;
}
