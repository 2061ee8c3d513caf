import { Card, Scrolls, capitalised, whole } from "../ui.jsx";
import { SETTINGS } from "./learners.js";
import { RemoveButton } from "./parts.jsx";
import { isActive } from "./state.js";

const MOST_BESIDE = 5;
const MINOR = ["Data", "Weights", "Training", "Test", "Time"]; // the columns that a phone has no room for

export const Status = ({ run }) => <span class={`tag ${run.status}`}>{capitalised(run.status)}</span>;

const duration = (seconds) =>
  seconds < 100 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;

function settingsOf({ method, reading }) {
  const chosen = Object.entries(method).filter(([key]) => key in SETTINGS);
  const ignored = reading.ignore.length ? [`without ${reading.ignore.join(", ")}`] : [];
  return [...chosen.map(([key, value]) => `${key.replaceAll("_", " ")} ${value}`), ...ignored].join(", ");
}

export function RunsTable({ runs: { all, shown, show, beside, setBeside }, onRemove }) {
  const scored = ["training", "validation", "test"].filter(
    (rows) => rows !== "test" || all.some((run) => run.scores.test),
  );
  const measures = [
    ...new Set(all.map((run) => ({ classify: "accuracy", regress: "RMSE" })[run.task]).filter(Boolean)),
  ];
  const toggle = (id) =>
    setBeside(
      beside.includes(id) ? beside.filter((other) => other !== id) : [...beside, id].slice(-MOST_BESIDE),
    );
  return (
    <Card
      title="Runs so far"
      hint={`Tick runs to add their curves above.${measures.length ? ` Scores are ${measures.join(" or ")}.` : ""}`}
    >
      <Scrolls label="Runs">
        <table class="grid runs">
          <thead>
            <tr>
              {["Run", "Model", "Data", "Weights", ...scored.map(capitalised), "Time", "Status"].map(
                (heading) => (
                  <th scope="col" class={MINOR.includes(heading) ? "minor" : ""}>
                    {heading}
                  </th>
                ),
              )}
              <td />
            </tr>
          </thead>
          <tbody>
            {all.map((run) => (
              <tr key={run.id} aria-current={run.id === shown.id ? "true" : undefined}>
                <th scope="row">
                  <input
                    type="checkbox"
                    aria-label={`Curves of run ${run.id}`}
                    checked={run.id === shown.id ? run.hasCurves : beside.includes(run.id)}
                    disabled={
                      run.id === shown.id || !run.hasCurves || run.task !== shown.task || !shown.curves
                    }
                    onChange={() => toggle(run.id)}
                  />
                  <button class="link" onClick={() => show(run.id)}>
                    Run {run.id}
                  </button>
                </th>
                <td>
                  {run.description} <small>{settingsOf(run)}</small>
                </td>
                <td class="minor">
                  {run.name} <small>{run.reading.label}</small>
                </td>
                <td class="minor">{run.parameters ? whole(run.parameters) : ""}</td>
                {scored.map((rows) => (
                  <td class={rows === "validation" ? rows : "minor"}>{run.scores[rows]}</td>
                ))}
                <td class="minor">{run.seconds && !isActive(run) ? duration(run.seconds) : ""}</td>
                <td>
                  <Status run={run} />
                </td>
                <td>
                  {!isActive(run) && (
                    <RemoveButton what={`run ${run.id}`} onRemove={() => onRemove(run.id)} />
                  )}
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      </Scrolls>
    </Card>
  );
}
