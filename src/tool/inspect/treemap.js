// @ts-check
// Draws the tree of `fatlink size`. The URL fragment is the path to the node being shown.
"use strict";

/** @typedef {{name: string, stored_size: number, size: number, children?: Tree[]}} Tree */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const LABEL_HEIGHT = 22;

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Tree & {notes: string[]}} */
const root = JSON.parse(byId("data").textContent ?? "");

/** @type {(parent: HTMLElement, tag: string, text?: string) => HTMLElement} */
const add = (parent, tag, text = "") => {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
};

/** @type {(size: number) => string} */
const bytes = (size) => {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return unit === 0 ? `${size} B` : `${(size / 1024 ** unit).toFixed(2)} ${" KMGT"[unit]}iB`;
};

/**
 * Fills `box` strip by strip along its shorter side. A strip grows while that makes its worst
 * tile squarer.
 * @type {(nodes: Tree[], box: Box) => Box[]}
 */
const squarify = (nodes, { x, y, width, height }) => {
  const scale = (width * height) / nodes.reduce((sum, node) => sum + node.stored_size, 0);
  const areas = nodes.map((node) => node.stored_size * scale);
  /** @type {Box[]} */
  const boxes = [];
  while (boxes.length < areas.length) {
    const side = Math.min(width, height);
    let [end, sum, least, most, worst] = [boxes.length, 0, Infinity, 0, Infinity];
    for (; end < areas.length; end++) {
      [least, most] = [Math.min(least, areas[end]), Math.max(most, areas[end])];
      const squared = ((sum + areas[end]) / side) ** 2;
      const ratio = Math.max(most / squared, squared / least);
      if (ratio > worst) break;
      [sum, worst] = [sum + areas[end], ratio];
    }
    const [thickness, upright] = [sum / side, width >= height];
    let along = 0;
    for (const area of areas.slice(boxes.length, end)) {
      const length = area / thickness;
      boxes.push(
        upright
          ? { x, y: y + along, width: thickness, height: length }
          : { x: x + along, y, width: length, height: thickness },
      );
      along += length;
    }
    if (upright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
  }
  return boxes;
};

/** @type {(parent: HTMLElement, tag: string, node: Tree, box: Box) => HTMLElement} */
const addTile = (parent, tag, node, { x, y, width, height }) => {
  const tile = add(parent, tag);
  tile.className = "tile";
  tile.title = `${node.name}\n${bytes(node.stored_size)} stored, ${bytes(node.size)} expanded`;
  tile.style.cssText = `left: ${x}px; top: ${y}px; width: ${width}px; height: ${height}px`;
  if (width > 44 && height > LABEL_HEIGHT) add(tile, "span", `${node.name} · ${bytes(node.stored_size)}`);
  return tile;
};

/** @type {(element: HTMLElement, node: Tree, path: number[]) => void} */
const link = (element, node, path) => {
  if (node.children) element.setAttribute("href", `#${path.join("/")}`);
};

/** @type {(box: Box) => boolean} */
const isVisible = (box) => box.width >= 1 && box.height >= 1;

/** @type {(nodes: Tree[], path: number[]) => void} */
const drawMap = (nodes, path) => {
  const map = byId("map");
  squarify(nodes, { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight }).forEach((box, index) => {
    if (!isVisible(box)) return;
    const node = nodes[index];
    const tile = addTile(map, "a", node, box);
    link(tile, node, [...path, index]);
    // Names in brackets are catch-all rows, such as host code and padding, and stay grey.
    tile.style.background = node.name.startsWith("[") ? "#c6cad0" : `oklch(78% 0.1 ${250 + index * 137.5})`;
    const inside = { x: 3, y: LABEL_HEIGHT, width: box.width - 6, height: box.height - LABEL_HEIGHT - 3 };
    const children = node.children ?? [];
    if (inside.width < 20 || inside.height < 12) return;
    squarify(children, inside).forEach((part, at) => isVisible(part) && addTile(tile, "div", children[at], part));
  });
};

/** @type {() => void} */
const draw = () => {
  for (const id of ["trail", "map", "rows"]) byId(id).replaceChildren();
  /** @type {Tree} */
  let node = root;
  /** @type {number[]} */
  const path = [];
  link(add(byId("trail"), "a", root.name), root, path);
  for (const index of (location.hash.match(/\d+/g) ?? []).map(Number)) {
    const child = node.children?.[index];
    if (!child?.children) break;
    node = child;
    path.push(index);
    link(add(byId("trail"), "a", node.name), node, path);
  }
  byId("total").textContent =
    `${bytes(node.stored_size)} stored (${node.stored_size.toLocaleString("en")} bytes), ` +
    `${bytes(node.size)} expanded. Click a tile to look inside.`;
  const children = node.children ?? [];
  children.forEach((child, index) => {
    const row = add(byId("rows"), "tr");
    const share = `${((100 * child.stored_size) / Math.max(node.stored_size, 1)).toFixed(1)}%`;
    for (const text of [bytes(child.stored_size), share, bytes(child.size)]) add(row, "td", text);
    link(add(add(row, "td"), child.children ? "a" : "span", child.name), child, [...path, index]);
  });
  // Draw the map after the table, which may add a scroll bar and so narrow the map.
  drawMap(children, path);
};

document.title = `${root.name}: fatlink size`;
for (const note of root.notes) add(byId("notes"), "p", note);
addEventListener("hashchange", draw);
addEventListener("resize", draw);
draw();
