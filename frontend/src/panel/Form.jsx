import { useState } from "preact/hooks";
import { Field, Select } from "../ui.jsx";

export function Form({ model, send, sendRow }) {
  const blank = () => model.fields.map(() => "");
  const [values, setValues] = useState(blank);
  const [example, setExample] = useState(0);

  // An answer never stays beside values that it isn't for.
  function fill(next) {
    setValues(next);
    const row = next.map((value, at) => (value === "" ? null : sent(model.fields[at], value)));
    const isReady = model.allowsGaps ? row.some((value) => value !== null) : !row.includes(null);
    isReady ? sendRow(row) : send(null);
  }
  function fillExample() {
    fill(model.examples[example].map((value, at) => (value === null ? "" : shown(model.fields[at], value))));
    setExample((example + 1) % model.examples.length);
  }
  return (
    <>
      <div class="fields">
        {model.fields.map((field, at) => (
          <Field
            label={
              (model.names ? field.name : `Column ${field.name}`) + (field.unit ? ` (${field.unit})` : "")
            }
          >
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

// A column in percent is typed as 12, and sent with its sign.
const sent = ({ kind, unit }, value) =>
  unit === "%" ? `${Number(value)}%` : kind === "number" ? Number(value) : value;
const shown = ({ unit }, value) => (unit === "%" ? Number((100 * value).toPrecision(7)) : value);

function control({ kind, categories }, value, set) {
  const choices = {
    boolean: [
      [true, "Yes"],
      [false, "No"],
    ],
    category: categories.map((name) => [name, name]),
  }[kind];
  if (choices) return <Select options={[["", ""], ...choices]} value={value} onPick={set} />;
  if (kind === "text")
    return <textarea rows="3" value={value} onInput={(event) => set(event.target.value)} />;
  const type = kind !== "date" ? kind : value.includes("T") ? "datetime-local" : "date";
  return <input type={type} step="any" value={value} onInput={(event) => set(event.target.value)} />;
}
