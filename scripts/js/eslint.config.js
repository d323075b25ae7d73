import js from "@eslint/js";
import globals from "globals";

const HTML_INJECTION_MESSAGE =
  "Create elements with h(), so that user input is never parsed as HTML.";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      curly: ["error", "multi-line"],
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"].map((property) => ({
          property,
          message: HTML_INJECTION_MESSAGE,
        })),
      ],
    },
  },
];
