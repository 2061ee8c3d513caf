import { Icon, Select } from "../ui.jsx";

export const Heading = ({ title, hint, children }) => (
  <header class="heading">
    <div>
      <h1>{title}</h1>
      <p class="quiet">{hint}</p>
    </div>
    <div class="row">{children}</div>
  </header>
);

export const Onward = ({ to, children }) => (
  <a class="button primary" href={`#${to}`}>
    {children} <Icon name="next" />
  </a>
);

export const Empty = ({ icon, title, children }) => (
  <section class="card empty">
    <Icon name={icon} />
    <h2>{title}</h2>
    {children}
  </section>
);

export const NoModel = ({ icon, runs }) =>
  runs.isLoaded && (
    <Empty icon={icon} title="No run has finished yet">
      <Onward to={runs.all.length ? "train" : "network"}>
        {runs.all.length ? "See the runs" : "Set one up"}
      </Onward>
    </Empty>
  );

export function RunPicker({ runs, finished }) {
  const done = runs.all.filter((run) => run.status === "done");
  const options = done.map((run) => [run.id, `Run ${run.id}: ${run.description}`]);
  return <Select aria-label="Run" class="picker" options={options} value={finished.id} onPick={runs.show} />;
}

export const RemoveButton = ({ what, onRemove }) => (
  <button
    class="bare"
    aria-label={`Remove ${what}`}
    title="Remove"
    onClick={() => confirm(`Remove ${what} from the studio?`) && onRemove()}
  >
    <Icon name="remove" />
  </button>
);
