import { render } from "preact";
import { ask } from "../api.js";
import "../styles/base.css";
import "../styles/panel.css";
import "../styles/studio.css";
import "../styles/editor.css";
import { Fault, ignoreStrayDrops } from "../ui.jsx";
import { App } from "./App.jsx";

ignoreStrayDrops();
Promise.all([ask("api/studio"), ask("api/data")])
  .then(
    ([studio, datasets]) => <App studio={studio} datasets={datasets} />,
    (error) => <Fault>{error.message}</Fault>,
  )
  .then((page) => render(page, document.getElementById("app")));
