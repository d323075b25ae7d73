// Polls the API and refreshes views.

import { STATUS_NO_RESPONSE, hasErrorStatus } from "./api.js";
import { createErrorCallout, createLooseStack } from "./ui/components.js";
import { patchChildren } from "./ui/dom.js";
import { formatError } from "./ui/format.js";

/** @import { Children } from "./ui/dom.js" */

/**
 * Runs `task` now, and again `intervalMs` after each run ends, until `signal` aborts.
 * Polling pauses while the tab is hidden.
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {() => Promise<void>} task
 * @param {(error: unknown) => void} onError
 * @returns {() => void} Starts the next run without waiting for the interval.
 */
export function startPolling(signal, intervalMs, task, onError) {
  let endWait = () => {};
  const pollNow = () => endWait();
  document.addEventListener("visibilitychange", pollNow, { signal });
  // Deferred to a microtask, so that `task` can use bindings that the caller initializes later.
  queueMicrotask(async () => {
    while (!signal.aborted) {
      const { promise: nextRun, resolve } = Promise.withResolvers();
      endWait = () => resolve(null);
      await task().catch(onError);
      const timer = document.hidden ? undefined : setTimeout(endWait, intervalMs);
      await nextRun;
      clearTimeout(timer);
    }
  });
  return pollNow;
}

/**
 * Creates an element that shows the result of `render`, which is polled every `intervalMs`.
 * The element keeps its last content while the service is unreachable.
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {() => Promise<Children>} render
 */
export function createPollingView(signal, intervalMs, render) {
  const element = createLooseStack();
  const refresh = startPolling(
    signal,
    intervalMs,
    async () => patchChildren(element, await render()),
    (error) => {
      if (hasErrorStatus(error, STATUS_NO_RESPONSE) && element.hasChildNodes()) return;
      patchChildren(element, createErrorCallout("Cannot load data", formatError(error)));
    },
  );
  return { element, refresh };
}
