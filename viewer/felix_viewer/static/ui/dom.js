// Views describe their elements with `h`, and `render` changes only what differs, so focus, typing and a click that is
// under way survive a live run. A string only ever becomes a text node: nothing here parses markup.
// A shape that is rendered again costs nothing, so a view may keep those of its parts that have not changed.

/** @typedef {{tag: string, props: Record<string, any>, children: (Shape | string)[]}} Shape */
/** @typedef {Shape | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */

/** @type {WeakMap<Node, Shape>} */
const shapes = new WeakMap();

/**
 * @param {string} selector A tag with its classes, as in `span.pill.work`.
 * @param {Record<string, any>} [props] Attributes, `on…` handlers, `style` as an object, and a `key` in a list.
 * @param {Child[]} children
 * @returns {Shape}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, props: classes.length ? { class: classes.join(" "), ...props } : props, children: present(children) };
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, ...children) {
  const unused = new Map([...parent.childNodes].map((node, at) => [identity(shapes.get(node), at), node]));
  const nodes = present(children).map((child, at) => {
    const name = identity(typeof child === "string" ? undefined : child, at);
    const node = unused.get(name);
    unused.delete(name);
    return typeof child === "string" ? patchText(node, child) : patchElement(node, child);
  });
  /** @type {Set<Node>} */
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** An element of `index.html`. @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** What is typed or chosen in the field that fired an event. @param {Event} event */
export function entered(event) {
  return /** @type {HTMLInputElement} */ (event.target).value;
}

/** @param {Child[]} children */
function present(children) {
  return /** @type {(Shape | string)[]} */ (children.flat(Number.POSITIVE_INFINITY).filter(Boolean));
}

/**
 * @param {Shape | undefined} shape
 * @param {number} at
 */
function identity(shape, at) {
  return `${shape?.tag} ${shape?.props.key === undefined ? at : `=${shape.props.key}`}`;
}

/**
 * @param {ChildNode | undefined} node
 * @param {string} text
 */
function patchText(node, text) {
  if (!(node instanceof Text)) return new Text(text);
  if (node.data !== text) node.data = text;
  return node;
}

/**
 * @param {ChildNode | undefined} node
 * @param {Shape} shape
 */
function patchElement(node, shape) {
  const element = node instanceof HTMLElement ? node : document.createElement(shape.tag);
  if (shapes.get(element) === shape) return element;
  const before = shapes.get(element)?.props ?? {};
  shapes.set(element, shape);
  // A select takes a value only once it has the option.
  render(element, shape.children);
  for (const name of Object.keys({ ...before, ...shape.props })) {
    const value = shape.props[name];
    // A field's value changes under the page, as it is typed.
    const stands = name === "value" ? `${value}` === `${Reflect.get(element, name)}` : value === before[name];
    if (name === "key" || (stands && name in before)) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name === "value" || name.startsWith("on")) Object.assign(element, { [name]: value ?? "" });
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  return element;
}
