// The devices that the statistics leave out, and the actions that exclude or include one.

import { encodeUrl, getJson, sendRequest } from "../api.js";
import { createCard, createMutedText, createTable } from "../ui/components.js";
import { createButton, createField, showConfirmDialog } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatDate } from "../ui/format.js";

/** @import { ExcludedDeviceList } from "../types.js" */

const MAX_NOTE_LENGTH = 60;

/** @returns {Promise<ExcludedDeviceList>} */
export const fetchExcludedDevices = () => getJson("v1/excluded-devices");

/**
 * @param {string} id
 * @param {boolean} isExcluded
 * @param {() => void} onChange
 */
export function createExclusionButton(id, isExcluded, onChange) {
  const path = encodeUrl`v1/excluded-devices/${id}`;
  const attributes = { "data-key": `exclusion ${id}` };
  if (isExcluded) {
    const includeDevice = () => sendRequest("DELETE", path).then(onChange);
    return createButton(null, "Count again", includeDevice, attributes);
  }
  const excludeDevice = async () => {
    const noteInput = h("input", { maxlength: MAX_NOTE_LENGTH, placeholder: "Printer" });
    const isConfirmed = await showConfirmDialog(
      `Exclude ${id}?`,
      "Exclude",
      createMutedText("From now on it visits no zone. Its position and its alerts continue."),
      createField("Note", noteInput, "Optional"),
    );
    if (!isConfirmed) return;
    await sendRequest("PUT", path, { note: noteInput.value.trim() || undefined });
    onChange();
  };
  return createButton(null, "Exclude from statistics", excludeDevice, attributes);
}

/**
 * Returns false if there is nothing to list.
 * @param {ExcludedDeviceList} devices
 * @param {boolean} isAdmin
 * @param {() => void} onChange
 */
export function createExclusionCard({ excluded, suggested }, isAdmin, onChange) {
  const rows = [
    ...suggested.map(({ id, zone, since }) => ({
      id,
      isExcluded: false,
      text: `Still counted, in ${zone} since ${formatDate(since)}`,
    })),
    ...excluded.map(({ id, note }) => ({
      id,
      isExcluded: true,
      text: note ? `Excluded: ${note}` : "Excluded",
    })),
  ];
  const table = createTable(rows, [
    { title: "Device", render: ({ id }) => h("a", { href: encodeUrl`#/phones/${id}` }, id) },
    { title: "State", render: ({ text }) => text },
    {
      title: "Action",
      render: ({ id, isExcluded }) => isAdmin && createExclusionButton(id, isExcluded, onChange),
    },
  ]);
  return rows.length > 0 && createCard("Devices that are not visitors", null, table);
}
