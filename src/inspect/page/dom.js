// Builds elements. Strings become text nodes, so a user's name is never parsed as HTML.

export const byId = (id) => document.getElementById(id);

/** An element with these properties and children. `tag` may have classes, as in "div.row". */
export function make(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), properties);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

/** Replaces the children. Spreading them into one call would overflow the stack in a large plan. */
export function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
  return parent;
}

export function styled(element, style) {
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  return element;
}

/** Gives a class to these elements, and takes it from all others within `parent`. */
export function mark(parent, name, elements) {
  for (const element of parent.querySelectorAll(`.${name}`)) element.classList.remove(name);
  for (const element of elements) element.classList.add(name);
}

export const percent = (share) => `${100 * share}%`;
