import { useEffect, useState } from "preact/hooks";
import { ask } from "../api.js";
import { useAction } from "../hooks.js";
import { Card, Drawn, Fault, Icon } from "../ui.jsx";
import { RunsTable, Status } from "./RunsTable.jsx";
import { draftFrom } from "./learners.js";
import { Empty, Heading, Onward } from "./parts.jsx";
import { isActive } from "./state.js";

export function TrainPage({ studio, data, draft, runs, train }) {
  const action = useAction();
  const act = (path, method) => action.run(() => ask(`api/runs/${path}`, method).finally(runs.refresh));
  const run = runs.shown;

  function edit() {
    draft.change(draftFrom(run));
    data.read(run.data, run.reading);
    data.choose(run.data);
    location.hash = "network";
  }
  return (
    <>
      <Heading title="Train" hint="Runs take turns, and carry on if you close this page.">
        {run && <button onClick={edit}>Edit as a new run</button>}
        {run?.status === "done" && <Onward to="results">See the results</Onward>}
      </Heading>
      <Fault>{action.error}</Fault>
      {run ? (
        <>
          <Run run={run} folder={studio.folder} act={act} />
          <RunsTable runs={runs} onRemove={(id) => act(id, "DELETE")} />
        </>
      ) : (
        runs.isLoaded && (
          <Empty icon="train" title="No runs yet">
            {data.isReady ? (
              <button class="primary" onClick={train}>
                <Icon name="play" /> Train on {data.current.name}
              </button>
            ) : (
              <Onward to="data">Choose data first</Onward>
            )}
          </Empty>
        )
      )}
    </>
  );
}

function Run({ run, folder, act }) {
  const [verb, icon, text] = isActive(run)
    ? ["stop", "stop", "Stop"]
    : run.canResume
      ? ["resume", "play", "Resume"]
      : [];
  const actions = (
    <div class="row">
      <span role="status">
        <Status run={run} />
      </span>
      {verb && (
        <button onClick={() => act(`${run.id}/${verb}`, "POST")}>
          <Icon name={icon} /> {text}
        </button>
      )}
    </div>
  );
  return (
    <Card
      title={`Run ${run.id}`}
      kind="run"
      hint={[run.name, run.description].filter(Boolean).join(" · ")}
      actions={actions}
    >
      {isActive(run) && (
        <div class="progress">
          <progress aria-label="Progress" max="1" value={run.share ?? 0} />
          <p class="quiet">{run.doing ?? "Waiting for its turn"}</p>
        </div>
      )}
      <Fault>{run.error}</Fault>
      {run.curves && (run.hasCurves || isActive(run)) && <Drawn markup={run.curves} />}
      <Command command={run.command} folder={folder} />
      {run.messages && (
        <details>
          <summary>What the run printed</summary>
          <pre class="code" tabindex="0">
            {run.messages}
          </pre>
        </details>
      )}
    </Card>
  );
}

function Command({ command, folder }) {
  const [isCopied, setCopied] = useState(false);
  useEffect(() => setCopied(false), [command]);
  return (
    <div>
      <div class="command">
        <code>{command.split(/( )/).map((word) => (word.trim() ? <span>{word}</span> : word))}</code>
        <button
          class="bare"
          aria-label={isCopied ? "Copied" : "Copy the command"}
          title="Copy"
          onClick={() => navigator.clipboard.writeText(command).then(() => setCopied(true))}
        >
          <Icon name={isCopied ? "check" : "copy"} />
        </button>
      </div>
      <p class="quiet small">This repeats the run, from the folder {folder}</p>
    </div>
  );
}
