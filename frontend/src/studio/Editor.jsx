import { autocompletion } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, indentOnInput } from "@codemirror/language";
import { lintKeymap, setDiagnostics } from "@codemirror/lint";
import { Annotation } from "@codemirror/state";
import { EditorView, highlightActiveLine, keymap, lineNumbers } from "@codemirror/view";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { Icon } from "../ui.jsx";
import { netsharp } from "./language.js";

const FROM_OUTSIDE = Annotation.define();

/** `check` is the server's, with the script that it is for. Tab is left to move the focus. */
export function Editor({ words, script, check, onEdit }) {
  const [host, view] = [useRef(), useRef()];

  useLayoutEffect(() => {
    const keys = [...defaultKeymap.filter(({ key }) => key !== "Mod-Enter"), ...historyKeymap, ...lintKeymap];
    view.current = new EditorView({
      parent: host.current,
      doc: script,
      extensions: [
        [lineNumbers(), highlightActiveLine(), history(), bracketMatching(), indentOnInput()],
        [netsharp(words), autocompletion({ icons: false, activateOnTyping: false }), keymap.of(keys)],
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ "aria-label": "Net# script" }),
        EditorView.updateListener.of(({ docChanged, transactions, state }) => {
          if (docChanged && !transactions.some((change) => change.annotation(FROM_OUTSIDE)))
            onEdit(state.doc.toString());
        }),
      ],
    });
    return () => view.current.destroy();
  }, []);

  useLayoutEffect(() => {
    const { doc } = view.current.state;
    if (doc.toString() === script) return;
    view.current.dispatch({
      changes: { from: 0, to: doc.length, insert: script },
      annotations: FROM_OUTSIDE.of(true),
    });
  }, [script]);

  useEffect(() => {
    const { state } = view.current;
    if (check?.script !== state.doc.toString()) return;
    const marks = check.diagnostics.map((found) => ({
      ...found,
      message: [found.message, ...found.hints].join("\n"),
    }));
    view.current.dispatch(setDiagnostics(state, marks));
  }, [check]);

  function goTo({ from, to }) {
    const [anchor, head] = [from, to].map((at) => Math.min(at, view.current.state.doc.length));
    view.current.dispatch({ selection: { anchor, head }, scrollIntoView: true });
    view.current.focus();
  }
  return (
    <div class="editor">
      <div ref={host} class="grows" />
      <ul class="problems" aria-live="polite" aria-label="Problems">
        {check?.diagnostics.length === 0 && (
          <li class="none">
            <Icon name="check" /> No problems
          </li>
        )}
        {check?.diagnostics.map((found) => (
          <li class={found.severity}>
            <button onClick={() => goTo(found)}>
              <b>Line {found.line}</b>
              <span>
                {withCode(found.message)}{" "}
                {found.hints.map((hint) => (
                  <small>{withCode(hint)}</small>
                ))}
              </span>
            </button>
          </li>
        ))}
      </ul>
    </div>
  );
}

const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? <code>{part}</code> : part));
