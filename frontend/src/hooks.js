import { useEffect, useRef, useState } from "preact/hooks";

/** State that survives a reload. */
export function useStored(key, initial) {
  const [value, set] = useState(() => JSON.parse(localStorage.getItem(key)) ?? initial);
  useEffect(() => localStorage.setItem(key, JSON.stringify(value)), [key, value]);
  return [value, set];
}

/**
 * What `load` gives for the latest `key`, which is any JSON, or null for nothing to load. Loads run one at a
 * time. The last value stays until the next arrives, and meanwhile `isFresh` is false.
 */
export function useLoaded(key, load, delay = 0) {
  const wanted = JSON.stringify(key);
  const [state, setState] = useState({});
  const queue = useRef(Promise.resolve());
  useEffect(() => {
    if (key === null) return setState({});
    let isWanted = true;
    const run = async () => {
      if (!isWanted) return;
      const outcome = await load().then(
        (value) => ({ value }),
        (error) => ({ error: error.message }),
      );
      if (isWanted) setState({ ...outcome, wanted });
    };
    const timer = setTimeout(() => (queue.current = queue.current.then(run)), delay);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [wanted]);
  return key === null ? {} : { value: state.value, error: state.error, isFresh: state.wanted === wanted };
}

/** Runs what a button starts, and keeps its error to show. */
export function useAction() {
  const [state, setState] = useState({});
  async function run(action) {
    setState({ isBusy: true });
    try {
      setState({ value: await action() });
    } catch (error) {
      setState({ error: error.message });
    }
  }
  return { ...state, run, clear: () => setState({}) };
}
