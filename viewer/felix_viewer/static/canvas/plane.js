// How much of each pixel of each lane is covered, and that as an image in one colour with a row for each lane.

/** One busy agent in a lane of a hundred must still show. */
const FAINTEST = 40;

export class Plane {
  /** @type {Set<number>} Those that have ever been covered. */
  lanes = new Set();
  #canvas = document.createElement("canvas");
  #stale = true;
  /** For each pixel, how much more is covered there than in the pixel to its left. A long span so costs no more. */
  #steps;
  #pixels;
  #columns;
  #depths;

  /**
   * @param {number} columns
   * @param {number[]} depths For each lane, how many spans on top of each other make its colour full.
   */
  constructor(columns, depths) {
    this.#columns = columns;
    this.#depths = depths;
    this.#steps = new Float32Array((columns + 2) * depths.length);
    this.#pixels = new ImageData(columns, depths.length);
    Object.assign(this.#canvas, { width: columns, height: depths.length });
  }

  /**
   * @param {number} lane
   * @param {number} from
   * @param {number} to
   */
  cover(lane, from, to) {
    this.#step(lane, from, 1);
    this.#step(lane, to, -1);
    this.lanes.add(lane);
    this.#stale = true;
  }

  /** Forgets afterwards whatever `use` covers. @param {() => void} use */
  provisionally(use) {
    const steps = this.#steps.slice();
    use();
    this.#steps = steps;
    this.#stale = true;
  }

  /** @param {string} colour The same at every call. */
  image(colour) {
    if (!this.#stale) return this.#canvas;
    this.#stale = false;
    for (const lane of this.lanes) this.#shade(lane);
    const context = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
    context.putImageData(this.#pixels, 0, 0);
    Object.assign(context, { globalCompositeOperation: "source-in", fillStyle: colour });
    context.fillRect(0, 0, this.#columns, this.#depths.length);
    return this.#canvas;
  }

  /** @param {number} lane */
  #shade(lane) {
    const columns = this.#columns;
    const steps = this.#steps;
    const { data } = this.#pixels;
    const scale = 255 / this.#depths[lane];
    const least = this.#depths[lane] > 1 ? FAINTEST : 0;
    for (let column = 0, covered = 0; column < columns; column++) {
      covered += steps[lane * (columns + 2) + column];
      data[(lane * columns + column) * 4 + 3] = covered * scale + (covered > 0.05 ? least : 0);
    }
  }

  /**
   * Shares a step between two pixels, which smooths its edge.
   * @param {number} lane
   * @param {number} column
   * @param {number} size
   */
  #step(lane, column, size) {
    const whole = Math.floor(column);
    const at = lane * (this.#columns + 2) + whole;
    this.#steps[at] += size * (1 - (column - whole));
    this.#steps[at + 1] += size * (column - whole);
  }
}
