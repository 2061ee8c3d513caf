import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { ask, formOf } from "../api.js";
import { useLoaded } from "../hooks.js";
import { Card, DropZone, Field, Segments } from "../ui.jsx";
import { Answer, LEVEL, MOST_REASONS } from "./Answer.jsx";
import { Drawing } from "./Drawing.jsx";
import { Form } from "./Form.jsx";

export const useModel = (base) => useLoaded(base, () => ask(`${base}panel.json`));

/** A row from the form also gets its reasons, and any number its bounds. */
function queryFor({ extras }, way) {
  const parts = [
    extras.interval?.maximum >= LEVEL && `interval=${LEVEL}`,
    extras.explain && way === "form" && `explain=${MOST_REASONS}`,
  ].filter(Boolean);
  return parts.length ? `?${parts.join("&")}` : "";
}

/** Try a model that answers at `base` + "predict". */
export function Panel({ base, model }) {
  const ways = [
    model.takesPhotos && ["photo", "Photo", Photo],
    model.drawing && ["draw", "Draw", Drawing],
    model.fields.length > 0 && ["form", "Form", Form],
    model.inputs.length > 0 && ["json", "JSON", Request],
    !model.takesPhotos && model.inputs.length === 0 && ["file", "CSV file", Table],
  ].filter(Boolean);
  const [way, setWay] = useState(ways[0][0]);
  const [question, setQuestion] = useState(null);
  const asked = useRef(0);
  const reply = useLoaded(question && question.number, () =>
    ask(`${base}predict${queryFor(model, way)}`, "POST", question.body),
  );

  const send = (body) => setQuestion(body ? { body, number: ++asked.current } : null);
  const sendRow = (row) =>
    send({ rows: [model.names ? Object.fromEntries(model.names.map((name, at) => [name, row[at]])) : row] });
  const Input = ways.find(([name]) => name === way)[2];
  const picker = ways.length > 1 && (
    <Segments
      label="Kind of input"
      options={ways}
      value={way}
      onPick={(next) => (setWay(next), send(null))}
    />
  );
  return (
    <div class="panel">
      <Card title="Input" actions={picker}>
        <Input model={model} send={send} sendRow={sendRow} />
      </Card>
      <Answer model={model} reply={reply.value} error={reply.error} />
    </div>
  );
}

function Photo({ send }) {
  const [file, setFile] = useState(null);
  const [broken, setBroken] = useState(null); // a browser can't show all that netsharp reads, such as HEIC
  const url = useMemo(() => file && URL.createObjectURL(file), [file]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  return (
    <DropZone
      title={file ? file.name : "Drop a photo here"}
      hint={file ? "Drop or choose another" : "or choose a file, of any size"}
      accept="image/*,.heic"
      onFiles={([first]) => (setFile(first), send(formOf([first])))}
    >
      {url && url !== broken && <img class="photo" src={url} alt="" onError={() => setBroken(url)} />}
    </DropZone>
  );
}

/** A model of named tensors takes a request's own JSON. The server says what is wrong with it. */
function Request({ model, send }) {
  const [text, setText] = useState(model.example ?? "");
  return (
    <>
      <Field label="Request">
        <textarea
          class="code"
          rows="10"
          spellcheck={false}
          placeholder={'{"inputs": {"name": [row, ...]}}'}
          value={text}
          onInput={(event) => (setText(event.target.value), send(null))}
        />
      </Field>
      <div class="row">
        <button class="primary" onClick={() => send(new Blob([text], { type: "application/json" }))}>
          Send
        </button>
      </div>
    </>
  );
}

function Table({ send }) {
  const [name, setName] = useState(null);
  return (
    <DropZone
      title={name ?? "Drop a CSV file here"}
      hint={name ? "Drop or choose another" : "or choose one, with the columns that the model was trained on"}
      accept=".csv,.tsv,.txt"
      onFiles={([first]) => (setName(first.name), send(formOf([first])))}
    />
  );
}
