import { useState } from "preact/hooks";
import { Field, Select } from "../ui.jsx";

export function Form({ model, send, sendRow }) {
  const blank = () => model.fields.map(() => "");
  const [values, setValues] = useState(blank);
  const [example, setExample] = useState(0);

  // An answer never stays beside values that it isn't for.
  function fill(next) {
    setValues(next);
    const row = next.map((value, at) =>
      value === "" ? null : model.fields[at].kind === "number" ? Number(value) : value,
    );
    const isReady = model.allowsGaps ? row.some((value) => value !== null) : !row.includes(null);
    isReady ? sendRow(row) : send(null);
  }
  function fillExample() {
    fill(model.examples[example].map((value) => value ?? ""));
    setExample((example + 1) % model.examples.length);
  }
  return (
    <>
      <div class="fields">
        {model.fields.map((field, at) => (
          <Field label={model.names ? field.name : `Column ${field.name}`}>
            {control(field, values[at], (value) => fill(values.with(at, value)))}
          </Field>
        ))}
      </div>
      <div class="row">
        {model.examples && <button onClick={fillExample}>Fill in a row of the data</button>}
        <button onClick={() => fill(blank())}>Clear</button>
        <span class="quiet small">
          {model.allowsGaps ? "A blank counts as missing." : "It needs every value."}
        </span>
      </div>
    </>
  );
}

function control({ kind, categories }, value, set) {
  const choices = {
    boolean: [
      [true, "Yes"],
      [false, "No"],
    ],
    category: categories.map((name) => [name, name]),
  }[kind];
  if (choices) return <Select options={[["", ""], ...choices]} value={value} onPick={set} />;
  const type = kind === "number" ? "number" : value.includes("T") ? "datetime-local" : "date";
  return <input type={type} step="any" value={value} onInput={(event) => set(event.target.value)} />;
}
