// Geometry helpers for the map.

/** @import { Point } from "../types.js" */

/**
 * @param {Point} a
 * @param {Point} b
 */
export const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/**
 * Returns `min` if it exceeds `max`.
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));
