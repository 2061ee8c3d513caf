import { useRef } from "preact/hooks";
import { ask } from "../api.js";
import { useLoaded } from "../hooks.js";
import { Card, Drawn, Fault, Field, Icon, Scrolls, Segments, Select } from "../ui.jsx";
import { Editor } from "./Editor.jsx";
import { LEARNERS, SETTINGS, cannotLearn, menuFor, methodFor, settingsFor } from "./learners.js";
import { Heading, Onward } from "./parts.jsx";

const MILLISECONDS_AFTER_TYPING = 150;

export function NetworkPage({ studio, data, draft, train }) {
  const options = Object.entries(LEARNERS).map(([key, { name }]) => [key, name]);
  const { about, name } = LEARNERS[draft.learner];
  const hint = data.isReady
    ? `The model that will learn from ${data.current.name}.`
    : "Describe a network, or pick another learner.";
  const isUnfit = cannotLearn(draft.learner, data.preview);
  const set = (key, value) => draft.change({ settings: { ...draft.settings, [key]: value } });
  return (
    <>
      <Heading title="Network" hint={hint}>
        {data.preview?.task ? (
          <button class="primary" disabled={!data.isReady || isUnfit} onClick={train}>
            <Icon name="play" /> Train
          </button>
        ) : (
          <Onward to="data">Choose data first</Onward>
        )}
      </Heading>
      <Segments
        label="Learner"
        options={options}
        value={draft.learner}
        onPick={(learner) => draft.change({ learner })}
      />
      {isUnfit && (
        <p class="notice" role="alert">
          An SVM predicts classes, and this label is a number. Pick another learner, or on the Data page set
          Predict to A class.
        </p>
      )}
      {draft.learner === "script" && <Script {...{ studio, data, draft }} />}
      <Card
        title={about ? name : "Training"}
        hint={about ?? "Whatever you leave blank is chosen for the data."}
      >
        <form class="fields" onSubmit={(event) => event.preventDefault()}>
          {settingsFor(draft.learner, data.preview).map((key) => {
            const { label, unset, ...limits } = SETTINGS[key];
            return (
              <Field label={label} key={key}>
                {unset ? (
                  <Select
                    options={menuFor(studio.menus[key], unset)}
                    value={draft.settings[key]}
                    onPick={(value) => set(key, value)}
                  />
                ) : (
                  <input
                    type="number"
                    {...limits}
                    value={draft.settings[key] ?? ""}
                    onInput={(event) => set(key, event.target.value)}
                  />
                )}
              </Field>
            );
          })}
        </form>
      </Card>
    </>
  );
}

function Script({ studio, data, draft }) {
  const { script } = draft;
  const { image_size } = methodFor(draft, data.preview);
  const fit = data.isReady && { data: data.current.id, reading: data.current.reading, image_size };
  const question = { script, ...fit };
  const { value: check, error } = useLoaded(
    question,
    async () => ({ ...(await ask("api/check", "POST", question)), script }),
    MILLISECONDS_AFTER_TYPING,
  );
  const diagram = useRef();
  diagram.current = check?.diagram ?? diagram.current;

  function start(starter) {
    const isOwn = !Object.values(draft.starters).includes(script) && script.trim();
    if (!isOwn || confirm("Replace your script with this example?"))
      draft.change({ starter, script: undefined });
  }
  const isStale = check && !check.diagram;
  return (
    <div class="split even">
      <Card title="Script" kind="script">
        <div class="row examples" role="group" aria-label="Examples">
          {Object.entries(draft.starters).map(([name, text]) => (
            <button class="chip" aria-pressed={text === script} onClick={() => start(name)}>
              {name}
            </button>
          ))}
        </div>
        <Editor
          words={studio.words}
          script={script}
          check={check}
          onEdit={(script) => draft.change({ script })}
        />
        <Fault>{error}</Fault>
      </Card>
      <Card
        title="Diagram"
        kind="sketch"
        actions={isStale && diagram.current && <span class="quiet small">Before the error</span>}
      >
        <Scrolls label="Diagram">
          <Drawn markup={diagram.current ?? ""} class={isStale ? "stale" : ""} />
        </Scrolls>
      </Card>
    </div>
  );
}
