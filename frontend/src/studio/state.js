// What the studio's pages share. The server keeps the data and the runs, and the browser the draft.
import { useEffect, useRef, useState } from "preact/hooks";
import { ask } from "../api.js";
import { useLoaded, useStored } from "../hooks.js";

// Many runs are over in a second or two. A long one needs the cores more than the page does.
const QUICK_LOOKS = 10;
const MILLISECONDS = { quick: 300, steady: 1000 };

export const isActive = (run) => run.status === "running" || run.status === "waiting";

export function useData(studio, initial) {
  const [all, setAll] = useState(initial);
  const [chosen, choose] = useStored(`${studio.folder} data`, null);
  const current = all.find(({ id }) => id === chosen) ?? all[0];
  const loaded = useLoaded(current ? [current.id, current.reading] : null, async () => ({
    ...(await ask(`api/data/${current.id}`, "PUT", current.reading)),
    id: current.id,
  }));
  const preview = loaded.value?.id === current?.id ? loaded.value : undefined;
  return {
    all,
    current,
    preview,
    error: loaded.error,
    isFresh: loaded.isFresh,
    isReady: Boolean(loaded.isFresh && preview?.task),
    choose,
    read: (id, reading) => setAll((old) => old.map((data) => (data.id === id ? { ...data, reading } : data))),
    async refresh(id) {
      setAll(await ask("api/data"));
      choose(id);
    },
  };
}

/** Until the user edits it, the script is a starter, which follows the data's shape. */
export function useDraft(studio, preview) {
  const [draft, set] = useStored(`${studio.folder} draft`, {
    learner: "script",
    starter: null,
    settings: {},
  });
  const starters = preview?.starters ?? studio.starters;
  const script = draft.script ?? starters[draft.starter] ?? Object.values(starters)[0];
  return { ...draft, script, starters, change: (changes) => set((old) => ({ ...old, ...changes })) };
}

export function useRuns(studio) {
  const [wanted, show] = useStored(`${studio.folder} run`, null);
  const [beside, setBeside] = useState([]);
  const [looks, setLooks] = useState(0);
  const query = new URLSearchParams([
    ...(wanted ? [["shown", wanted]] : []),
    ...beside.map((id) => ["beside", id]),
  ]);
  const { value, error, isFresh } = useLoaded([`${query}`, looks], () => ask(`api/runs?${query}`));
  const refresh = () => setLooks((count) => count + 1);

  const isWatching = isFresh && (error || value.runs.some(isActive));
  const watched = useRef(0);
  useEffect(() => void (watched.current = 0), [wanted]);
  useEffect(() => {
    if (!isWatching) return;
    const pause = watched.current++ < QUICK_LOOKS ? MILLISECONDS.quick : MILLISECONDS.steady;
    // A hidden page gets no frames, so it leaves the cores to the run.
    const timer = setTimeout(() => requestAnimationFrame(refresh), pause);
    return () => clearTimeout(timer);
  }, [isWatching, looks]);

  const all = value?.runs ?? [];
  const shown = value?.shown && { ...all.find(({ id }) => id === value.shown.id), ...value.shown };
  return { all, shown, show, beside, setBeside, refresh, error, isLoaded: Boolean(value) };
}
