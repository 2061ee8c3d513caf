"""A training job: what the user asked for, and the way from that to a problem and its design."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script
from netsharp.model.inputs import as_dataset
from netsharp.model.script_file import stated_schema
from netsharp.options import Label, Settings
from netsharp.training.designers import Net, design_for, with_script_read
from netsharp.training.photos import choose_format, decode_photos
from netsharp.training.problem.preparation import Preparation, prepare_problem
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.targets import choose_task, in_order_of
from netsharp.training.progress import Observer
from netsharp.training.recipes.design import Design


@dataclass(frozen=True, eq=False)
class Job:
    data: Dataset | Photos
    net: Net
    settings: Settings
    sample_weight: Any = None
    classes: Sequence[Label] | None = None
    validation: Dataset | Photos | None = None
    is_partial: bool = False
    earlier: Preparation | None = None
    """The preparation of the run that this one resumes."""

    def problem(self, observer: Observer | None = None) -> Problem:
        """Decodes any photos, chooses the task and splits the rows."""
        return self._prepared(observer)[1]

    def designed(self, observer: Observer | None = None) -> tuple[Problem, Design]:
        """Makes the problem, and chooses the network and how to train it."""
        net, problem = self._prepared(observer)
        return problem, design_for(net, problem)

    def _prepared(self, observer: Observer | None) -> tuple[Net, Problem]:
        net, settings, classes = with_script_read(self.net, self.settings), self.settings, self.classes
        dataset, validation, facts = self.data, self.validation, dict[str, str]()
        if isinstance(dataset, Photos):
            if dataset.from_class_folders and not settings.task:
                settings = replace(settings, task="classify")
            earlier = self.earlier.schema.image if self.earlier else None
            net, image, facts = choose_format(dataset, net, settings, earlier)
            dataset, validation = decode_photos(dataset, validation, image, settings, observer)
        elif isinstance(validation, Photos):
            raise NetsharpError(f"{validation.origin} holds photos, but {dataset.origin} does not")
        if not dataset.rows:
            raise NetsharpError(f"{dataset.origin} has no rows to train on")

        script = net if isinstance(net, Script) else None
        stated = stated_schema(script) if script else None
        task, reason = choose_task(dataset, settings.task, script, stated)
        if stated:
            dataset = as_dataset(dataset, schema=stated)
            if stated.classes and not stated.classes_assumed:
                classes = in_order_of(stated, dataset)
        settings = replace(settings, task=task)
        problem = prepare_problem(
            dataset, settings, self.sample_weight, classes, validation, self.earlier, self.is_partial
        )
        return net, replace(problem, task_reason=reason, facts=facts)
