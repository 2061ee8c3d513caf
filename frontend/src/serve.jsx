import { render } from "preact";
import { Panel, useModel } from "./panel/Panel.jsx";
import "./styles/base.css";
import "./styles/panel.css";
import { Brand, Fault, counted, ignoreStrayDrops } from "./ui.jsx";

const takes = (model) =>
  model.inputs.join(", ") || (model.takesPhotos ? "a photo" : counted(model.features, "feature"));
const gives = ({ outputs, classes }) =>
  outputs.join(", ") || (classes.length ? `one of ${counted(classes.length, "class")}` : "numbers");

function Served() {
  const { value: model, error } = useModel("");
  return (
    <div class="served">
      <Brand />
      <main class="stack">
        <Fault>{error}</Fault>
        {model && (
          <>
            <header>
              <h1>{model.name}</h1>
              <p class="quiet">
                From {takes(model)} to {gives(model)}. Programs can call <code>POST /predict</code>, as{" "}
                <a href="openapi.json">openapi.json</a> describes.
              </p>
            </header>
            <Panel base="" model={model} />
          </>
        )}
      </main>
    </div>
  );
}

ignoreStrayDrops();
render(<Served />, document.getElementById("app"));
