import { cloneElement } from "preact";
import { useId, useState } from "preact/hooks";

export const whole = (number) => number.toLocaleString("en");
export const counted = (count, noun) =>
  `${whole(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

const ICONS = {
  data: "M3 5.5A1.5 1.5 0 0 1 4.5 4h11A1.5 1.5 0 0 1 17 5.5v9a1.5 1.5 0 0 1-1.5 1.5h-11A1.5 1.5 0 0 1 3 14.5zM3 8.5h14M8 8.5V16",
  network: "M10 3l7 3.5-7 3.5-7-3.5zM3 10l7 3.5 7-3.5M3 13.5l7 3.5 7-3.5",
  train: "M3 3v14h14M6 5c1 6 3 8 11 8.5",
  results: "M5 16v-5M10 16V4M15 16V8",
  try: "M3.5 16.5l1-4 9-9 3 3-9 9zM11.5 5.5l3 3",
  upload: "M10 13V3.5M6.5 7L10 3.5 13.5 7M3.5 13v3.5h13V13",
  download: "M10 3.5V13M6.5 9.5L10 13l3.5-3.5M3.5 13v3.5h13V13",
  play: "M6.5 4.5v11l9-5.5z",
  stop: "M5.5 5.5h9v9h-9z",
  next: "M4 10h12M11.5 5.5L16 10l-4.5 4.5",
  remove: "M4 6h12M8 6V4h4v2M5.5 6l.7 10h7.6l.7-10",
  copy: "M7.5 7.5h9v9h-9zM12.5 4.5v-1h-9v9h1",
  check: "M4 10.5l4 4 8-9",
  close: "M5 5l10 10M15 5L5 15",
};

export const Icon = ({ name }) => (
  <svg class="icon" viewBox="0 0 20 20" aria-hidden="true">
    <path d={ICONS[name]} />
  </svg>
);

export const Brand = ({ children }) => (
  <div class="brand">
    <img src="static/icon.svg" alt="" />
    <span>
      <b>netsharp</b> {children}
    </span>
  </div>
);

export const Card = ({ title, hint, actions, kind = "", children }) => (
  <section class={`card ${kind}`}>
    <header class="heading">
      <div>
        <h2>{title}</h2>
        {hint && <p class="quiet">{hint}</p>}
      </div>
      {actions}
    </header>
    {children}
  </section>
);

/** A script's error comes with an excerpt, whose columns must line up. */
export const Fault = ({ children: text }) =>
  text && (
    <p role="alert" class={text.includes("\n") ? "notice bad code" : "notice bad"}>
      {text}
    </p>
  );

export const Notes = ({ notes }) =>
  notes?.length > 0 && (
    <ul class="notice notes">
      {notes.map((note) => (
        <li>{note}</li>
      ))}
    </ul>
  );

/** Only for what the server has drawn, which writes users' names as text. */
export const Drawn = ({ markup, ...rest }) => <div dangerouslySetInnerHTML={{ __html: markup }} {...rest} />;

export const Scrolls = ({ label, children }) => (
  <div class="scrolls" tabindex="0" role="group" aria-label={label}>
    {children}
  </div>
);

export function Field({ label, children: control }) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {cloneElement(control, { id })}
    </div>
  );
}

/** `options` are pairs of a value and its text. An undefined value is the default. */
export const Select = ({ options, value, onPick, ...rest }) => (
  <select
    value={Math.max(
      0,
      options.findIndex(([option]) => option === value),
    )}
    onChange={(event) => onPick(options[event.target.value][0])}
    {...rest}
  >
    {options.map(([, text], at) => (
      <option value={at}>{text}</option>
    ))}
  </select>
);

export function Segments({ label, options, value, onPick }) {
  const name = useId();
  return (
    <div class="segments" role="radiogroup" aria-label={label}>
      {options.map(([option, text]) => (
        <label>
          <input type="radio" name={name} checked={option === value} onChange={() => onPick(option)} />
          {text}
        </label>
      ))}
    </div>
  );
}

export function DropZone({ title, hint, onFiles, children, ...input }) {
  const [isOver, setOver] = useState(false);
  function drop(event) {
    event.preventDefault();
    setOver(false);
    if (event.dataTransfer.files.length && !input.disabled) onFiles([...event.dataTransfer.files]);
  }
  function pick({ target }) {
    if (target.files.length) onFiles([...target.files]);
    target.value = "";
  }
  return (
    <label
      class={isOver ? "drop over" : "drop"}
      onDragOver={(event) => (event.preventDefault(), setOver(true))}
      onDragLeave={() => setOver(false)}
      onDrop={drop}
    >
      <input type="file" class="unseen" onChange={pick} {...input} />
      {children || <Icon name="upload" />}
      <b>{title}</b>
      <span class="quiet">{hint}</span>
    </label>
  );
}

/** Each bar has a name, a share of the full length, and the text of its value. */
export const Bars = ({ bars }) => (
  <dl class="bars">
    {bars.map(([name, share, text]) => (
      <div>
        <dt title={name}>{name}</dt>
        <dd>
          <span style={{ "--share": share }} />
          {text}
        </dd>
      </div>
    ))}
  </dl>
);

/** A file that misses its target must not take the place of the page. */
export function ignoreStrayDrops() {
  for (const kind of ["dragover", "drop"]) {
    addEventListener(kind, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  }
}
