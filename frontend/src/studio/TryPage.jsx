import { useState } from "preact/hooks";
import { ask } from "../api.js";
import { useAction } from "../hooks.js";
import { Panel, useModel } from "../panel/Panel.jsx";
import { Card, Fault, Field, Icon, Select } from "../ui.jsx";
import { Heading, NoModel, RunPicker } from "./parts.jsx";

const FORMS = [
  [{ suffix: ".onnx" }, "ONNX, for ML.NET and ONNX Runtime"],
  [{ suffix: ".nn" }, "Net# script with its weights"],
  [{ suffix: ".dll", target: "win-x64" }, "Windows library, with C# and C"],
  [{ suffix: ".so", target: "linux-x64" }, "Linux library, with C# and C"],
  [{ suffix: ".dylib", target: "mac-arm64" }, "macOS library, with C# and C"],
  [{ suffix: ".so", target: "pi64" }, "Raspberry Pi library, 64-bit"],
  [{ suffix: ".so", target: "pi32" }, "Raspberry Pi library, 32-bit"],
  [{ suffix: ".wasm" }, "WebAssembly"],
  [{ suffix: ".o", target: "cortex-m4" }, "Object file for Cortex-M4"],
  [{ suffix: ".o" }, "Object file for this system"],
];

export function TryPage({ runs, finished }) {
  const base = finished ? `api/runs/${finished.id}/` : null;
  const { value: model, error, isFresh } = useModel(base);
  return (
    <>
      <Heading title="Try it" hint="Give the model something new, then take it with you.">
        {finished && <RunPicker runs={runs} finished={finished} />}
      </Heading>
      <Fault>{error}</Fault>
      {!finished && <NoModel icon="try" runs={runs} />}
      {isFresh && model && (
        <>
          <Panel base={base} model={model} />
          <Downloads base={base} model={model} />
        </>
      )}
    </>
  );
}

function Downloads({ base, model }) {
  const [form, setForm] = useState(FORMS[0][0]);
  const exporting = useAction();
  async function download() {
    const { file, lines } = await ask(`${base}exports`, "POST", form);
    Object.assign(document.createElement("a"), { href: `${base}exports/${file}`, download: file }).click();
    return lines.join("\n");
  }
  return (
    <Card
      title="Download"
      hint="The model file is for netsharp. An export runs without it, and predicts the same."
    >
      {model.holdsRows && (
        <p class="notice">
          This model holds rows of the training data. Share it only with those who may see them.
        </p>
      )}
      <div class="row downloads">
        <a class="button primary" href={`${base}model`} download>
          <Icon name="download" /> Model file
        </a>
        <Field label="Export as">
          <Select options={FORMS} value={form} onPick={setForm} />
        </Field>
        <button aria-busy={exporting.isBusy} onClick={() => exporting.isBusy || exporting.run(download)}>
          {exporting.isBusy ? "Exporting…" : "Export"}
        </button>
      </div>
      <Fault>{exporting.error}</Fault>
      {exporting.value && (
        <pre class="code" role="status" tabindex="0">
          {exporting.value}
        </pre>
      )}
    </Card>
  );
}
