// Net# for the editor: colours and completions only. Errors come from the compiler itself.
import { completeFromList } from "@codemirror/autocomplete";
import { HighlightStyle, StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { tags } from "@lezer/highlight";

const TOKENS = { keyword: "keyword", bundle: "typeName", function: "atom", attribute: "propertyName" };
const COLOURS = HighlightStyle.define(
  ["keyword", "typeName", "atom", "propertyName", "number", "string", "comment"].map((name) => ({
    tag: tags[name],
    class: `token-${name}`,
  })),
);

/** `words` has the compiler's own lists, by the keys of TOKENS. */
export function netsharp(words) {
  const kinds = new Map(
    Object.entries(words).flatMap(([kind, list]) =>
      list.flatMap((text) => text.split(" ")).map((word) => [word, TOKENS[kind]]),
    ),
  );
  function token(stream, state) {
    if (state.inComment || stream.match("/*")) {
      state.inComment = !stream.match(/.*?\*\//);
      if (state.inComment) stream.skipToEnd();
      return "comment";
    }
    if (stream.match(/\/\/.*/)) return "comment";
    if (stream.match(/@?"(\\.|[^"\\])*"?/)) return "string";
    if (stream.match(/\.?\d[\w.]*([+-]\d+)?/)) return "number";
    if (stream.match(/@?[\p{L}_][\p{L}\p{M}\p{N}_]*/u)) return kinds.get(stream.current()) ?? null;
    const symbol = stream.next();
    state.depth = Math.max(0, state.depth + (symbol === "{") - (symbol === "}"));
    return null;
  }
  const language = StreamLanguage.define({
    startState: () => ({ inComment: false, depth: 0 }),
    token,
    indent: (state, after, context) => context.unit * Math.max(0, state.depth - after.startsWith("}")),
    languageData: {
      commentTokens: { line: "//" },
      indentOnInput: /^\s*\}$/,
      autocomplete: completeFromList(Object.values(words).flat()),
    },
  });
  return [language, syntaxHighlighting(COLOURS)];
}
