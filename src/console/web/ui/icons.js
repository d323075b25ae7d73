// Inline SVG icons.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Stroked paths in a 24 × 24 view box. */
const ICON_PATHS = {
  map: "M3 6l6-2 6 2 6-2v14l-6 2-6-2-6 2zM9 4v14M15 6v14",
  bell: "M6 10a6 6 0 0 1 12 0c0 5 2 7 2 7H4s2-2 2-7M10 20.5h4",
  bellOff: "M9 4.8A6 6 0 0 1 18 10v3M17 17H4s2-2 2-7V8M10 20.5h4M3 3l18 18",
  wifi: "M2.5 9a14 14 0 0 1 19 0M5.8 12.6a9 9 0 0 1 12.4 0M9 16a4.4 4.4 0 0 1 6 0M12 19.5v.1",
  chart: "M4 4v16h16M9 16v-4M13.5 16V7M18 16v-6",
  zone: "M4 8l9-4 7 5-2 11-12-2z",
  pin: "M12 21s7-6 7-11a7 7 0 0 0-14 0c0 5 7 11 7 11M12 8a2 2 0 1 0 .01 0",
  phone: "M8 3h8a2 2 0 0 1 2 2v14a2 2 0 0 1-2 2H8a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2M11 18h2",
  incognito: "M3 12h18M6 12l2-8h8l2 8M7 15a2.7 2.7 0 1 0 .01 0M17 15a2.7 2.7 0 1 0 .01 0M10 17.5h4",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  move: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
  power: "M12 3v9M7 6.5a8 8 0 1 0 10 0",
  shield: "M12 3l8 3v6c0 4.5-3.2 7.6-8 9-4.8-1.4-8-4.5-8-9V6zM8.8 12l2.2 2.2 4.2-4.4",
  warning: "M12 4l9.5 16h-19zM12 10v4M12 17v.1",
  check: "M5 12.5l4.5 4.5L19 7.5",
  search: "M11 4a7 7 0 1 0 .01 0M16 16l4.5 4.5",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  back: "M14 6l-6 6 6 6",
  close: "M6 6l12 12M18 6L6 18",
  pencil: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5",
  signOut: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
};

/** @typedef {keyof typeof ICON_PATHS} IconName */

/** @param {IconName} name */
export function createIcon(name) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  svg.setAttribute("class", "icon");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg
    .appendChild(document.createElementNS(SVG_NAMESPACE, "path"))
    .setAttribute("d", ICON_PATHS[name]);
  return svg;
}
