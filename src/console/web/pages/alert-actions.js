// An analyst's actions on an alert: acknowledging it, and silencing its phone.

import { encodeUrl, sendRequest } from "../api.js";
import { createActionRow, createMutedText } from "../ui/components.js";
import { createButton, createField, showConfirmDialog } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { DAY_MS, HOUR_MS } from "../ui/format.js";

/** @import { Alert } from "../types.js" */

const MAX_NOTE_LENGTH = 200;
/** 0 means no expiry. */
const SILENCE_DURATIONS_MS = { "1 hour": HOUR_MS, "1 day": DAY_MS, "No expiry": 0 };

/**
 * @param {Alert} alert
 * @param {() => void} onChange
 */
export function createAlertActions({ id, phone, acknowledged, silenced }, onChange) {
  return createActionRow(
    createAcknowledgeButton(id, Boolean(acknowledged), onChange),
    phone !== null && createSilenceButton(phone, Boolean(silenced), onChange),
  );
}

/**
 * @param {string} alertId
 * @param {boolean} isAcknowledged
 * @param {() => void} onChange
 */
function createAcknowledgeButton(alertId, isAcknowledged, onChange) {
  const path = encodeUrl`v1/alerts/${alertId}/acknowledgement`;
  if (isAcknowledged) {
    return createButton(null, "Unacknowledge", () => sendRequest("DELETE", path).then(onChange));
  }
  const acknowledgeAlert = async () => {
    const noteInput = h("input", { maxlength: MAX_NOTE_LENGTH });
    const noteField = createField("Note", noteInput, "Optional");
    if (!(await showConfirmDialog("Acknowledge this alert?", "Acknowledge", noteField))) return;
    await sendRequest("PUT", path, { note: noteInput.value || undefined });
    onChange();
  };
  return createButton("check", "Acknowledge", acknowledgeAlert, { class: "primary" });
}

/**
 * @param {string} phone
 * @param {boolean} isSilenced
 * @param {() => void} onChange
 */
function createSilenceButton(phone, isSilenced, onChange) {
  const path = encodeUrl`v1/silences/${phone}`;
  if (isSilenced) {
    return createButton("bell", "Remove silence", () => sendRequest("DELETE", path).then(onChange));
  }
  const silencePhone = async () => {
    const reasonInput = h("input", { maxlength: MAX_NOTE_LENGTH, placeholder: "Test phone" });
    const durationOptions = Object.entries(SILENCE_DURATIONS_MS).map(([label, value]) =>
      h("option", { value }, label),
    );
    const durationSelect = h("select", {}, durationOptions);
    const isConfirmed = await showConfirmDialog(
      `Silence ${phone}?`,
      "Silence",
      createMutedText("Its alerts still appear in the console, but no notifications are sent."),
      createField("Duration", durationSelect),
      createField("Reason", reasonInput),
    );
    if (!isConfirmed) return;
    const durationMs = Number(durationSelect.value);
    const until = durationMs ? Date.now() + durationMs : undefined;
    await sendRequest("PUT", path, { until, note: reasonInput.value || undefined });
    onChange();
  };
  return createButton("bellOff", "Silence phone", silencePhone);
}
