// Formats numbers, times and locations for display. Times are in the site's time zone.

/** @import { FloorRef, Site, SiteLocation } from "../types.js" */

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

const INTEGER_FORMAT = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });

/** Compares strings in natural order: "AP2" precedes "AP10". */
export const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

/** @type {Site | undefined} */
let currentSite;

/**
 * Sets the site whose time zone and floor names the formatters use.
 * @param {Site} site
 */
export function setFormatSite(site) {
  currentSite = site;
}

export const getTimeZone = () => currentSite?.time_zone ?? "UTC";

/** @param {unknown} error */
export const formatError = (error) => (error instanceof Error ? error.message : String(error));

/** @param {number} value */
export const formatInteger = (value) => INTEGER_FORMAT.format(value);

/**
 * @param {number} count
 * @param {string} singular
 * @param {string} [plural]
 */
export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatInteger(count)} ${count === 1 ? singular : plural}`;

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} durationMs */
export function formatDuration(durationMs) {
  const seconds = Math.max(0, Math.round(durationMs / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 600 && seconds % 60 > 0) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

/** @param {number} timestampMs */
export function formatTimeAgo(timestampMs) {
  const ageMs = Date.now() - timestampMs;
  if (ageMs < 5000) return "just now";
  if (ageMs >= MINUTE_MS && ageMs < 10 * MINUTE_MS) {
    return `${Math.floor(ageMs / MINUTE_MS)} min ago`;
  }
  return `${formatDuration(ageMs)} ago`;
}

/** @param {Intl.DateTimeFormatOptions} options */
const createTimeFormatter = (options) => (/** @type {number} */ timestampMs) =>
  new Date(timestampMs).toLocaleString(undefined, {
    timeZone: getTimeZone(),
    hourCycle: "h23",
    ...options,
  });

export const formatTime = createTimeFormatter({ timeStyle: "medium" });
export const formatShortTime = createTimeFormatter({ timeStyle: "short" });
export const formatDate = createTimeFormatter({ month: "short", day: "numeric" });
export const formatDateTime = createTimeFormatter({ dateStyle: "medium", timeStyle: "long" });

/**
 * @param {FloorRef} a
 * @param {FloorRef} b
 */
export const isSameFloor = (a, b) => a.building === b.building && a.floor === b.floor;

/**
 * Prefixes a short ID, such as "2" or "B1", with "Building".
 * @param {string} building
 */
export const formatBuilding = (building) =>
  /^.?\d*$/.test(building) ? `Building ${building}` : building;

/**
 * Omits the building if the site has no other.
 * @param {FloorRef} floorRef
 */
export function formatFloor(floorRef) {
  const floors = currentSite?.floors ?? [];
  const name =
    floors.find((floor) => isSameFloor(floor, floorRef))?.name ?? `Floor ${floorRef.floor}`;
  const isOnlyBuilding = floors.every((floor) => floor.building === floorRef.building);
  return isOnlyBuilding ? name : `${formatBuilding(floorRef.building ?? "")} · ${name}`;
}

/** @param {SiteLocation} location */
export function formatLocation(location) {
  const { building, floor, position_id } = location;
  if (building === null) return "Unknown";
  const hasLabel = position_id && position_id !== `${building}/${floor}`;
  return hasLabel ? `${position_id}, ${formatFloor(location)}` : formatFloor(location);
}

/**
 * Returns false if the location has no coordinates.
 * @param {SiteLocation} location
 */
export const formatCoordinates = ({ x, y }) =>
  x !== null && y !== null && `x ${x.toFixed(1)} m, y ${y.toFixed(1)} m`;
