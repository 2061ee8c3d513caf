import { ask } from "../api.js";
import { useLoaded } from "../hooks.js";
import { Drawn, Fault, Icon } from "../ui.jsx";
import { Heading, NoModel, Onward, RunPicker } from "./parts.jsx";

/** The body of the report that the run itself wrote. */
export function ResultsPage({ runs, finished }) {
  const url = finished ? `api/runs/${finished.id}/report` : null;
  const { value, error, isFresh } = useLoaded(url, async () => {
    const page = new DOMParser().parseFromString(await ask(`api/runs/${finished.id}/results`), "text/html");
    return page.querySelector("main").innerHTML;
  });
  return (
    <>
      <Heading
        title="Results"
        hint={finished ? `Trained on ${finished.name}.` : "Scores, mistakes and what the model learned."}
      >
        {finished && (
          <>
            <RunPicker runs={runs} finished={finished} />
            <a class="button" href={url} download>
              <Icon name="download" /> Report
            </a>
            <Onward to="try">Try it</Onward>
          </>
        )}
      </Heading>
      <Fault>{error}</Fault>
      {finished ? (
        isFresh && <Drawn class="results" markup={value ?? ""} />
      ) : (
        <NoModel icon="results" runs={runs} />
      )}
    </>
  );
}
