import { Card, Field, Scrolls, Select, capitalised, whole } from "../ui.jsx";

const MOST_COLUMNS = 200;
export const USES = {
  number: "Number",
  category: "Category",
  date: "Date",
  text: "Text",
  ignore: "Leave out",
};
const choices = (...values) => [[undefined, "Detect"], ...values.map((value) => [value, capitalised(value)])];
const FILE_OPTIONS = {
  separator: ["Separator", choices("comma", "semicolon", "tab", "pipe", "space")],
  header: [
    "Header",
    [
      [undefined, "Detect"],
      [true, "First row"],
      [false, "None"],
    ],
  ],
  decimal: ["Decimal mark", choices("point", "comma")],
  date_order: [
    "Date order",
    [
      [undefined, "Detect"],
      ["dmy", "Day first"],
      ["mdy", "Month first"],
      ["ymd", "Year first"],
    ],
  ],
  encoding: [
    "Encoding",
    [
      [undefined, "UTF-8"],
      ["cp1252", "Western (Windows)"],
      ["utf-16", "Unicode (UTF-16)"],
      ["cp1250", "Central European (Windows)"],
      ["cp1251", "Cyrillic (Windows)"],
      ["cp1253", "Greek (Windows)"],
      ["cp1254", "Turkish (Windows)"],
      ["cp1255", "Hebrew (Windows)"],
      ["cp1256", "Arabic (Windows)"],
      ["cp1257", "Baltic (Windows)"],
      ["cp932", "Japanese (Windows)"],
      ["cp936", "Simplified Chinese (Windows)"],
      ["cp950", "Traditional Chinese (Windows)"],
      ["cp949", "Korean (Windows)"],
      ["mac_roman", "Western (Mac)"],
    ],
  ],
};

export const SampleRows = ({ preview: { names, sample, labelAt } }) => (
  <Card title="First rows" hint="As the file has them">
    <Scrolls label="First rows">
      <table class="grid left">
        <thead>
          <tr>
            {sample[0].map((_, at) => (
              <th scope="col" class={at === labelAt ? "label" : ""}>
                {names[at]}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {sample.map((row) => (
            <tr>
              {row.map((cell, at) => (
                <td class={at === labelAt ? "label" : ""}>{cell}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </Scrolls>
  </Card>
);

export function Columns({ preview: { names, columns, labelAt, task }, reading, change }) {
  const useOf = (name) => Object.keys(USES).find((use) => reading[use]?.includes(name));
  function setUse(name, chosen) {
    const listed = (use) => [
      ...(reading[use] ?? []).filter((other) => other !== name),
      ...(use === chosen ? [name] : []),
    ];
    change(Object.fromEntries(Object.keys(USES).map((use) => [use, listed(use)])));
  }
  function kindOf(name, at) {
    if (at === labelAt || name === reading.label) return <span class="tag">Label</span>;
    const found = useOf(name) || !task ? "Detect" : columns[at] ? capitalised(columns[at].kind) : "Set aside";
    const options = [[undefined, found], ...Object.entries(USES).filter(([, text]) => text !== found)];
    return (
      <Select
        aria-label={`Kind of ${name}`}
        options={options}
        value={useOf(name)}
        onPick={(use) => setUse(name, use)}
      />
    );
  }
  const hint =
    names.length > MOST_COLUMNS
      ? `The first ${MOST_COLUMNS} of ${whole(names.length)}`
      : "What each was taken for. Change a kind if it is wrong.";
  return (
    <Card title="Columns" hint={hint}>
      <Scrolls label="Columns">
        <table class="grid left columns">
          <thead>
            <tr>
              {["Column", "Kind", "Missing", "Values"].map((heading) => (
                <th scope="col">{heading}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {names.slice(0, MOST_COLUMNS).map(
              (name, at) =>
                name && (
                  <tr>
                    <th scope="row">
                      <span>{name}</span>
                    </th>
                    <td>{kindOf(name, at)}</td>
                    <td>{columns?.[at]?.missing ? whole(columns[at].missing) : ""}</td>
                    <td class="quiet">{columns?.[at]?.values}</td>
                  </tr>
                ),
            )}
          </tbody>
        </table>
      </Scrolls>
    </Card>
  );
}

export function ReadingOptions({ reading, change }) {
  // These can change the columns' names, so the choices that name columns start afresh.
  const afresh = { label: undefined, ...Object.fromEntries(Object.keys(USES).map((use) => [use, []])) };
  const set = (key, value) =>
    change({ ...(key === "decimal" || key === "date_order" ? {} : afresh), [key]: value });
  return (
    <details>
      <summary>How the file is written</summary>
      <div class="fields">
        {Object.entries(FILE_OPTIONS).map(([key, [label, options]]) => (
          <Field label={label}>
            <Select options={options} value={reading[key]} onPick={(value) => set(key, value)} />
          </Field>
        ))}
        <Field label="Sheet">
          <input
            placeholder="Detect"
            value={reading.sheet ?? ""}
            onChange={(event) => set("sheet", event.target.value || undefined)}
          />
        </Field>
      </div>
    </details>
  );
}
