import { ask, formOf } from "../api.js";
import { useAction } from "../hooks.js";
import { Bars, Card, DropZone, Fault, Field, Notes, Select, counted, whole } from "../ui.jsx";
import { Columns, ReadingOptions, SampleRows, USES } from "./Columns.jsx";
import { Heading, Onward, RemoveButton } from "./parts.jsx";

export function DataPage({ studio, data }) {
  const action = useAction();
  const add = (...request) => action.run(async () => data.refresh((await ask(...request)).id));
  function upload(files) {
    if (files.reduce((sum, file) => sum + file.size, 0) < studio.mostBytes)
      return add("api/data", "POST", formOf(files));
    action.run(() => {
      throw new Error(
        `The studio takes up to ${whole(studio.mostBytes / 1e6)} MB. The command line takes larger files.`,
      );
    });
  }
  const remove = () =>
    action.run(async () => (await ask(`api/data/${data.current.id}`, "DELETE"), data.refresh(null)));

  return (
    <>
      <Heading title="Data" hint="A table or photos to learn from. They stay on this computer.">
        {data.isReady && <Onward to="network">Choose a network</Onward>}
      </Heading>
      <div class={data.current ? "sources" : "sources first"}>
        <DropZone
          title={action.isBusy ? "Adding…" : "Drop a file here, or choose one"}
          hint="CSV, Excel, Parquet, or a zip with a folder of photos for each class"
          multiple
          onFiles={upload}
        />
        <button class="demo" onClick={() => add("api/data/demo", "POST")}>
          <span class="digits" aria-hidden="true">
            0 1 2
          </span>
          <b>Use the demo digits</b>
          <span class="quiet">1,797 handwritten digits of 8 × 8 pixels</span>
        </button>
      </div>
      <Fault>{action.error}</Fault>
      {data.current && <Chosen data={data} onRemove={remove} />}
    </>
  );
}

function summaryOf({ kind, rows, size, features, splits }) {
  if (kind !== "photos") return `${counted(rows, "row")}, ${counted(features, "feature")}`;
  const others = Object.entries(splits).map(([role, count]) => `, and ${whole(count)} in its ${role} folder`);
  return `${counted(rows, "photo")}, typically ${size[1]} × ${size[0]}${others.join("")}`;
}

function Chosen({ data, onRemove }) {
  const { current, preview } = data;
  const change = (changes) => data.read(current.id, { ...current.reading, ...changes });
  const hint = data.isFresh ? preview?.task && summaryOf(preview) : "Reading…";
  const guess = preview?.reason
    ? `${preview.task === "classify" ? "A class" : "A number"} (a guess)`
    : "Guess";
  return (
    <>
      <Card
        title={current.name}
        hint={hint}
        actions={<RemoveButton what={current.name} onRemove={onRemove} />}
      >
        <div class="fields roomy">
          {data.all.length > 1 && (
            <Field label="Data set">
              <Select
                options={data.all.map(({ id, name }) => [id, name])}
                value={current.id}
                onPick={data.choose}
              />
            </Field>
          )}
          {preview?.names && <LabelField preview={preview} reading={current.reading} change={change} />}
          {preview && preview.kind !== "photos" && (
            <Field label="Predict">
              <Select
                options={[
                  [undefined, guess],
                  ["classify", "A class"],
                  ["regress", "A number"],
                ]}
                value={current.reading.task}
                onPick={(task) => change({ task })}
              />
            </Field>
          )}
        </div>
        {preview?.needsLabel && (
          <p class="notice prompt">Choose the label: the column that the model should learn to predict.</p>
        )}
        <Fault>{data.error ?? preview?.problem}</Fault>
        <Notes notes={preview?.notes} />
        {preview?.kind === "table" && <ReadingOptions reading={current.reading} change={change} />}
      </Card>
      {preview && <Contents preview={preview} reading={current.reading} change={change} />}
    </>
  );
}

function LabelField({ preview, reading, change }) {
  const names = preview.names.filter(Boolean);
  function pick(label) {
    const others = Object.keys(USES).map((key) => [key, reading[key]?.filter((name) => name !== label)]);
    change({ ...Object.fromEntries(others), label, task: undefined });
  }
  const label = reading.label ?? preview.names[preview.labelAt];
  const options = [
    ...(names.includes(label) ? [] : [[undefined, "Choose a column"]]),
    ...names.map((name) => [name, name]),
  ];
  return (
    <Field label="Label">
      <Select options={options} value={label} onPick={pick} />
    </Field>
  );
}

function Contents({ preview, reading, change }) {
  const { pictures, bars, classes } = preview;
  const most = bars && Math.max(...bars.map(([, count]) => count));
  const commonest = classes > bars?.length ? `The ${bars.length} commonest of ` : "";
  return (
    <>
      <div class="split">
        {pictures ? (
          <Card title="Samples">
            <div class="gallery samples">
              {pictures.map(({ url, label }) => (
                <figure>
                  <img src={url} alt="" />
                  <figcaption class="file" title={label}>
                    {label}
                  </figcaption>
                </figure>
              ))}
            </div>
          </Card>
        ) : (
          preview.sample && <SampleRows preview={preview} />
        )}
        {bars && (
          <Card
            title={classes ? "Classes" : "The label's values"}
            hint={classes ? commonest + counted(classes, "class") : "Rows in each range"}
          >
            <Bars bars={bars.map(([name, count]) => [name, count / most, whole(count)])} />
          </Card>
        )}
      </div>
      {preview.names && !pictures && !preview.needsLabel && <Columns {...{ preview, reading, change }} />}
    </>
  );
}
