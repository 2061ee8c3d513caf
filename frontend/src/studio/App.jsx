import { useEffect, useRef, useState } from "preact/hooks";
import { ask } from "../api.js";
import { useAction } from "../hooks.js";
import { Brand, Fault, Icon, counted } from "../ui.jsx";
import { DataPage } from "./DataPage.jsx";
import { NetworkPage } from "./NetworkPage.jsx";
import { ResultsPage } from "./ResultsPage.jsx";
import { TrainPage } from "./TrainPage.jsx";
import { TryPage } from "./TryPage.jsx";
import { LEARNERS, cannotLearn, orderFor } from "./learners.js";
import { useData, useDraft, useRuns } from "./state.js";

const PAGES = {
  data: ["Data", DataPage],
  network: ["Network", NetworkPage],
  train: ["Train", TrainPage],
  results: ["Results", ResultsPage],
  try: ["Try it", TryPage],
};

function usePage() {
  const named = () => Object.keys(PAGES).find((name) => location.hash === `#${name}`) ?? "data";
  const [page, setPage] = useState(named);
  const hasMoved = useRef(false);
  useEffect(() => {
    onhashchange = () => ((hasMoved.current = true), setPage(named()));
  }, []);
  useEffect(() => {
    document.title = `${PAGES[page][0]} · netsharp studio`;
    if (!hasMoved.current) return;
    scrollTo(0, 0);
    document.querySelector("main").focus({ preventScroll: true });
  }, [page]);
  return page;
}

export function App({ studio, datasets }) {
  const page = usePage();
  const data = useData(studio, datasets);
  const draft = useDraft(studio, data.preview);
  const runs = useRuns(studio);
  const starting = useAction();

  function train() {
    if (cannotLearn(draft.learner, data.preview)) return void (location.hash = "network");
    if (!data.isReady || starting.isBusy || document.querySelector("form")?.reportValidity() === false)
      return;
    starting.run(async () => {
      const { id } = await ask("api/runs", "POST", orderFor(data, draft));
      const last = runs.all.find((run) => run.data === data.current.id && run.hasCurves);
      runs.setBeside(last ? [last.id] : []);
      runs.show(id);
      location.hash = "train";
    });
  }
  useEffect(starting.clear, [page]);
  onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) train();
  };

  const running = runs.all.find((run) => run.status === "running");
  const finished = runs.shown?.status === "done" ? runs.shown : runs.all.find((run) => run.status === "done");
  const captions = {
    data: data.current?.name ?? "None yet",
    network: LEARNERS[draft.learner].name,
    train: running
      ? `Run ${running.id}, ${Math.floor(100 * (running.share ?? 0))}%`
      : counted(runs.all.length, "run"),
    results: finished ? `Run ${finished.id}` : "None yet",
    try: "And download",
  };
  const Page = PAGES[page][1];
  return (
    <div class="studio">
      <header class="rail">
        <Brand>studio</Brand>
        <nav aria-label="Steps">
          {Object.entries(PAGES).map(([name, [title]]) => (
            <a href={`#${name}`} aria-current={name === page ? "page" : undefined}>
              <Icon name={name} />
              <b>{title}</b>
              <small>{captions[name]}</small>
            </a>
          ))}
        </nav>
        <p class="quiet small keys">
          <kbd>{navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl"}</kbd> <kbd>Enter</kbd> starts a run
        </p>
      </header>
      <main class="stack" tabindex="-1">
        <Fault>{starting.error ?? runs.error}</Fault>
        <Page {...{ studio, data, draft, runs, finished, train }} />
      </main>
    </div>
  );
}
