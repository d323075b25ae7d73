// Creates and patches DOM elements. Strings become text nodes, and are never parsed as HTML.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Child | Child[]} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | EventListener>} Attributes */

/**
 * Creates an element, in the hyperscript convention.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes `onclick` adds a listener, and `--fraction` sets a CSS variable.
 * @param {Children[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...toNodes(children));
  return element;
}

/**
 * Updates the content of `parent` to `children`. Existing nodes are reused where possible, which
 * preserves focus, text selection and a click in progress. A reused node keeps its old listeners,
 * so nodes that can occur at the same index with different listeners need distinct `data-key`s.
 * @param {Element} parent
 * @param {Children[]} children
 */
export function patchChildren(parent, ...children) {
  const newNodes = toNodes(children);
  const oldNodes = [...parent.childNodes];
  for (const [index, newNode] of newNodes.entries()) {
    if (index < oldNodes.length) patchNode(oldNodes[index], newNode);
    else parent.append(newNode);
  }
  for (const oldNode of oldNodes.slice(newNodes.length)) oldNode.remove();
}

/**
 * @param {ChildNode} oldNode
 * @param {Node} newNode
 */
function patchNode(oldNode, newNode) {
  if (oldNode.isEqualNode(newNode)) return;
  const isReusable =
    oldNode instanceof HTMLElement &&
    newNode instanceof HTMLElement &&
    oldNode.tagName === newNode.tagName &&
    oldNode.dataset.key === newNode.dataset.key;
  if (!isReusable) return oldNode.replaceWith(newNode);
  for (const name of oldNode.getAttributeNames()) {
    if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  }
  for (const { name, value } of newNode.attributes) {
    // The Content-Security-Policy blocks the `style` attribute, but not the `style` property.
    if (name === "style") oldNode.style.cssText = value;
    else oldNode.setAttribute(name, value);
  }
  patchChildren(oldNode, [...newNode.childNodes]);
}

/**
 * @param {Children[]} children
 * @returns {Node[]}
 */
function toNodes(children) {
  return children.flat().flatMap((child) => {
    if (child === false || child == null || child === "") return [];
    return child instanceof Node ? child : new Text(String(child));
  });
}
