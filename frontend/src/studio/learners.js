// The learners and their settings. A setting's key is the option of `netsharp train`, with _ for -.

const count = (label, placeholder = "auto") => ({ label, placeholder, min: 1, step: 1 });
const choice = (label, unset) => ({ label, unset });

// The server lists each menu's words. One that has no title here is shown as it is.
const TITLES = {
  adamw: "AdamW",
  sgd: "SGD",
  adadelta: "Adadelta",
  azureml: "Azure ML",
  microsoftml: "MicrosoftML",
  balanced: "Balanced",
};

export const menuFor = (words, unset) => [
  [undefined, unset],
  ...words.map((word) => [word, TITLES[word] ?? word]),
];

export const SETTINGS = {
  net: choice("Network", "Default"),
  k: count("Neighbours (k)", "5"),
  C: { label: "Cost (C)", placeholder: "1", min: 0, step: "any" },
  epochs: count("Epochs"),
  batch_size: count("Batch size"),
  learning_rate: { label: "Learning rate", placeholder: "auto", min: 0, step: "any" },
  optimizer: choice("Optimiser", "Default"),
  preset: choice("Preset", "None"),
  class_weight: choice("Rare classes", "As they are"),
  image_size: count("Photo size"),
  validation_fraction: { label: "Validation share", placeholder: "0.1", min: 0, max: 0.99, step: "any" },
  metric: choice("Metric", "Automatic"),
  threshold: { label: "Threshold", placeholder: "0.5", min: 0, max: 1, step: "any" },
  folds: { label: "Folds", placeholder: "auto", min: 2, max: 100, step: 1 },
  seed: { label: "Seed", placeholder: "0", min: 0, step: 1 },
};

const FOR_ALL = ["image_size", "metric", "threshold", "folds", "validation_fraction", "seed"];
const FOR_NETWORKS = ["epochs", "batch_size", "learning_rate", "optimizer", "class_weight", ...FOR_ALL];
const WITH_COST = ["C", "class_weight", ...FOR_ALL];

export const LEARNERS = {
  script: { name: "Net#", settings: [...FOR_NETWORKS, "preset"] },
  auto: {
    name: "Automatic",
    about:
      "For a table, the blend of a network, trees and a linear model that does best on held-out rows. For photos, a network.",
    settings: ["class_weight", ...FOR_ALL],
  },
  neural: {
    name: "Network",
    about:
      "A network that netsharp designs: an ensemble for a table, and for photos a small cnn, or resnet18 or mobilenet, whose pretrained weights it downloads.",
    settings: ["net", ...FOR_NETWORKS],
  },
  trees: {
    name: "Trees",
    about: "Gradient-boosted trees. Quick, and strong where the answer follows rules on a few columns.",
    settings: ["class_weight", ...FOR_ALL],
  },
  knn: {
    name: "k-NN",
    about: "The nearest training rows vote. The model holds those rows.",
    settings: ["k", ...FOR_ALL],
  },
  "rbf-svm": {
    name: "RBF SVM",
    about: "Curved borders between classes. Strong on thousands of rows, and slow on hundreds of thousands.",
    settings: WITH_COST,
  },
  "linear-svm": {
    name: "Linear SVM",
    about: "Straight borders between classes, with the widest margin.",
    settings: WITH_COST,
  },
  linear: {
    name: "Linear",
    about: "Logistic regression for classes, and least squares for a number.",
    settings: WITH_COST,
  },
};

export const cannotLearn = (learner, preview) => learner.endsWith("svm") && preview?.task === "regress";

export function settingsFor(learner, preview) {
  const unfit = [
    preview?.kind !== "photos" && "image_size",
    ...(preview?.task === "regress" ? ["class_weight", "C"] : []),
  ];
  return LEARNERS[learner].settings.filter((key) => !unfit.includes(key));
}

export function methodFor({ learner, settings }, preview) {
  const given = settingsFor(learner, preview).filter((key) => (settings[key] ?? "") !== "");
  const method = Object.fromEntries(given.map((key) => [key, settings[key]]));
  return learner === "script" ? method : { ...method, learner };
}

/** The task is spelled out, so that the run does what the page has shown, whatever the script suggests. */
export const orderFor = ({ current, preview }, draft) => ({
  data: current.id,
  reading: preview.kind === "photos" ? {} : { ...current.reading, task: preview.task },
  method: methodFor(draft, preview),
  script: draft.learner === "script" ? draft.script : null,
});

export function draftFrom({ method: { learner, ...settings }, script }) {
  return script === null
    ? { learner: learner ?? "neural", settings }
    : { learner: "script", settings, script };
}
