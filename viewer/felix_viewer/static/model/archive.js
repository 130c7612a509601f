// The records and snapshots that were used lately. Anything else is fetched from the source when it is wanted.

/** @typedef {import("./outline.js").LogRecord} LogRecord */
/** @typedef {import("./run_state.js").Snapshot} Snapshot */
/** @typedef {import("./source.js").Source} Source */

/** The gateway takes snapshots only at multiples of this. */
export const BLOCK_RECORDS = 1000;
const BLOCKS_KEPT = 64;
const SNAPSHOTS_KEPT = 16;
const SINGLES_KEPT = 5000;

/** @template Value */
class Recent {
  /** @type {Map<number, Value>} */
  #items = new Map();

  /** @param {number} limit */
  constructor(limit) {
    this.limit = limit;
  }

  /** @param {number} key */
  get(key) {
    return this.#items.get(key);
  }

  /**
   * @param {number} key
   * @param {Value} value
   */
  keep(key, value) {
    this.#items.delete(key);
    this.#items.set(key, value);
    if (this.#items.size > this.limit) this.#items.delete(this.#items.keys().next().value ?? key);
    return value;
  }
}

export class Archive {
  /** @type {Recent<LogRecord[]>} Each holds its block's records from the first on, though maybe not yet all. */
  #blocks = new Recent(BLOCKS_KEPT);
  /** @type {Recent<LogRecord>} */
  #singles = new Recent(SINGLES_KEPT);
  /** @type {Recent<Snapshot>} */
  #snapshots = new Recent(SNAPSHOTS_KEPT);
  #source;

  /** @param {Source} source */
  constructor(source) {
    this.#source = source;
  }

  /** @param {LogRecord} record */
  add(record) {
    const [number, index] = place(record.offset);
    const block = this.#blocks.get(number) ?? (index === 0 ? this.#blocks.keep(number, []) : undefined);
    if (block?.length === index) block.push(record);
    else this.#singles.keep(record.offset, record);
  }

  /** @param {number} offset */
  peek(offset) {
    const [number, index] = place(offset);
    return this.#blocks.get(number)?.[index] ?? this.#singles.get(offset);
  }

  /**
   * @param {number} first
   * @param {number} last
   */
  async range(first, last) {
    const blocks = [];
    for (let [number] = place(first); number * BLOCK_RECORDS < last; number++) blocks.push(this.#block(number, last));
    return (await Promise.all(blocks)).flat().filter(({ offset }) => first <= offset && offset <= last);
  }

  /** @param {number[]} offsets */
  async pick(offsets) {
    const found = new Map(offsets.map((offset) => [offset, this.peek(offset)]));
    const missing = () => offsets.filter((offset) => !found.get(offset));
    while (missing().length) {
      const records = await this.#source.pick(missing());
      for (const record of records) found.set(record.offset, this.#singles.keep(record.offset, record));
    }
    return offsets.map((offset) => /** @type {LogRecord} */ (found.get(offset)));
  }

  /**
   * Whether `range` would have nothing to fetch.
   * @param {number} first
   * @param {number} last
   */
  holds(first, last) {
    for (let [number] = place(first); number * BLOCK_RECORDS < last; number++) {
      if ((this.#blocks.get(number)?.length ?? 0) < Math.min(last - number * BLOCK_RECORDS, BLOCK_RECORDS))
        return false;
    }
    return true;
  }

  /** The offset of what `snapshot` would give, if it has nothing to fetch. @param {number} offset */
  peekSnapshot(offset) {
    const number = Math.floor(offset / BLOCK_RECORDS);
    return number === 0 ? 0 : this.#snapshots.get(number)?.offset;
  }

  /** The latest snapshot at or before an offset. @param {number} offset */
  async snapshot(offset) {
    const number = Math.floor(offset / BLOCK_RECORDS);
    if (number === 0) return undefined;
    const snapshot = this.#snapshots.get(number) ?? (await this.#source.snapshot(number * BLOCK_RECORDS));
    return this.#snapshots.keep(number, snapshot);
  }

  /**
   * @param {number} number
   * @param {number} last
   */
  async #block(number, last) {
    const block = this.#blocks.keep(number, this.#blocks.get(number) ?? []);
    const before = number * BLOCK_RECORDS;
    while (block.length < Math.min(last - before, BLOCK_RECORDS)) {
      for (const record of await this.#source.range(before + block.length + 1, before + BLOCK_RECORDS)) {
        if (record.offset === before + block.length + 1) block.push(record);
      }
    }
    return block;
  }
}

/** @param {number} offset */
function place(offset) {
  return [Math.floor((offset - 1) / BLOCK_RECORDS), (offset - 1) % BLOCK_RECORDS];
}
