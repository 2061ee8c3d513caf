import { Bars, Card, Fault, Notes, Scrolls, counted, whole } from "../ui.jsx";

const MOST_CLASSES = 10;
const MOST_ROWS = 100;
export const LEVEL = 0.9;
export const MOST_REASONS = 4;

const rounded = (value) =>
  value.toLocaleString("en", { maximumSignificantDigits: Math.abs(value) < 1e5 ? 5 : 7 });
const percent = (share) => (share > 0.999 && share < 1 ? "> 99.9%" : `${(100 * share).toFixed(1)}%`);

export function Answer({ model, reply, error }) {
  const Shown = reply?.outputs ? Outputs : reply?.predictions.length === 1 ? One : Many;
  return (
    <Card title="Answer" kind="answer" hint={model.label && `For the column ${model.label}`}>
      <Fault>{error}</Fault>
      <div aria-live="polite" class="stack grows">
        {reply ? (
          <Shown model={model} reply={reply} />
        ) : (
          !error && <p class="waiting">Give the model an input, and its answer shows here.</p>
        )}
        {reply?.reasons?.length === 1 && <Reasons model={model} reply={reply} />}
      </div>
      <Notes notes={reply?.notes} />
    </Card>
  );
}

/** Only what the server calls probabilities is shown as a percentage. */
function classAnswer(model, reply, row) {
  const at = reply.classes.indexOf(reply.predictions[row]);
  const values = (reply.probabilities ?? reply.scores)[row];
  return {
    name: model.classes[at],
    value: values[at],
    values,
    text: reply.probabilities ? percent : rounded,
  };
}

function One({ model, reply }) {
  const [prediction] = reply.predictions;
  if (Array.isArray(prediction)) {
    const listed = prediction.slice(0, MOST_ROWS).map((value, at) => [whole(at + 1), rounded(value)]);
    return (
      <Listing headings={["Output", "Value"]} lines={listed} total={counted(prediction.length, "output")} />
    );
  }
  if (!reply.classes)
    return (
      <p class="verdict">
        <b>{rounded(prediction)}</b>
        {reply.lower && (
          <span class="quiet">
            {100 * LEVEL}% likely from {rounded(reply.lower[0])} to {rounded(reply.upper[0])}
          </span>
        )}
      </p>
    );

  const { name, value, values, text } = classAnswer(model, reply, 0);
  const ranked = [...values.keys()].sort((a, b) => values[b] - values[a]).slice(0, MOST_CLASSES);
  return (
    <>
      <p class="verdict">
        <b>{name}</b>
        <span class="quiet">
          {reply.probabilities ? `${text(value)} probability` : `score ${text(value)}`}
        </span>
      </p>
      {model.decision && <p class="quiet">It answers with {model.decision}.</p>}
      {reply.probabilities ? (
        <Bars bars={ranked.map((at) => [model.classes[at], values[at], text(values[at])])} />
      ) : (
        <Listing
          headings={["Class", "Raw score"]}
          lines={ranked.map((at) => [model.classes[at], text(values[at])])}
        />
      )}
    </>
  );
}

function Reasons({ model, reply }) {
  const text = reply.probabilities ? (share) => `${(100 * share).toFixed(1)}%` : rounded;
  const signed = (effect) => (effect < 0 ? "−" : "+") + text(Math.abs(effect));
  const lines = [
    ["A typical row", text(reply.baselines[0])],
    ...reply.reasons[0].map(({ column, word, effect }) => [
      word ? `${column}: ${word}` : column,
      signed(effect),
    ]),
    ...(model.features > MOST_REASONS ? [["The other columns", signed(reply.other_effects[0])]] : []),
  ];
  return <Listing label="Reasons" headings={["Why", `Adds to ${model.explained}`]} lines={lines} />;
}

/** What a model with no task gives. */
function Outputs({ reply }) {
  const lines = Object.entries(reply.outputs).map(
    ([name, rows]) => `${name}: ${JSON.stringify(rows).replaceAll(",", ", ")}`,
  );
  return <pre class="code outputs">{lines.join("\n\n")}</pre>;
}

function Many({ model, reply }) {
  const lines = reply.predictions.slice(0, MOST_ROWS).map((prediction, row) => {
    const numbers = [prediction, reply.lower?.[row], reply.upper?.[row]].filter((x) => x !== undefined);
    if (!reply.classes) return [whole(row + 1), ...numbers.map((x) => [x].flat().map(rounded).join("; "))];
    const { name, value, text } = classAnswer(model, reply, row);
    return [whole(row + 1), name, text(value)];
  });
  const bounds = reply.lower ? [`${100 * LEVEL}% likely from`, "To"] : [];
  const detail = reply.classes ? [reply.probabilities ? "Probability" : "Raw score"] : bounds;
  return (
    <Listing
      headings={["Row", "Prediction", ...detail]}
      lines={lines}
      total={counted(reply.predictions.length, "row")}
    />
  );
}

const Listing = ({ headings, lines, total, label = "Answers" }) => (
  <>
    <Scrolls label={label}>
      <table class="grid">
        <thead>
          <tr>
            {headings.map((heading) => (
              <th scope="col">{heading}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {lines.map((cells) => (
            <tr>
              {cells.map((cell) => (
                <td>{cell}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </Scrolls>
    {lines.length === MOST_ROWS && (
      <p class="quiet">
        The first {MOST_ROWS} of {total}. <code>netsharp predict</code> writes them all.
      </p>
    )}
  </>
);
