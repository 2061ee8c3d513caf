"""What the user asked for, taken as far as a design and a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script
from netsharp.model import Label
from netsharp.model.inputs import as_dataset
from netsharp.model.script_file import stated_schema
from netsharp.options import Settings
from netsharp.training.designers import Net, designer_for, with_script_read
from netsharp.training.photos import decode_photos
from netsharp.training.plan import plan_for
from netsharp.training.problem.preparation import Preparation, pose_problem
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.targets import choose_task, in_order_of
from netsharp.training.progress import Observer, Plan
from netsharp.training.recipes.design import Design, Facts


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

    def designed(self, observer: Observer | None) -> tuple[Problem, Design, Plan]:
        net, problem, task_reason, facts = self.posed(observer)
        design = designer_for(net, problem)(problem)
        design = replace(design, facts={**facts, **design.facts})
        return problem, design, plan_for(problem, design, task_reason)

    def posed(self, observer: Observer | None) -> tuple[Net, Problem, str | None, Facts]:
        """The network and the problem, with the reason for the task and any facts about photos."""
        job, facts = replace(self, net=with_script_read(self.net, self.settings))._decoded(observer)
        return job.net, *job._posed(), facts

    def _decoded(self, observer: Observer | None) -> tuple["Job", Facts]:
        if not isinstance(self.data, Photos):
            return self, {}
        settings = self.settings
        if self.data.from_class_folders and not settings.task:
            settings = replace(settings, task="classify")
        image = self.earlier.schema.image if self.earlier else None
        photos = decode_photos(self.data, self.validation, self.net, settings, observer, image)
        job = replace(self, data=photos.dataset, net=photos.net, settings=settings)
        return replace(job, validation=photos.validation), photos.facts

    def _posed(self) -> tuple[Problem, str | None]:
        """The problem, and the reason for its task."""
        dataset, classes, validation = self.data, self.classes, self.validation
        assert isinstance(dataset, Dataset)
        if isinstance(validation, Photos):
            raise NetsharpError(f"{validation.origin} holds photos, but {dataset.origin} does not")
        if not dataset.rows:
            raise NetsharpError(f"{dataset.origin} has no rows to train on")
        script = self.net if isinstance(self.net, Script) else None
        stated = stated_schema(script) if script else None
        task, reason = choose_task(dataset, self.settings.task, script, stated)
        if stated:
            dataset = as_dataset(dataset, schema=stated)
            if stated.classes and not stated.classes_assumed:
                classes = in_order_of(stated, dataset)
        settings = replace(self.settings, task=task)
        problem = pose_problem(
            dataset, settings, self.sample_weight, classes, validation, self.earlier, self.is_partial
        )
        return problem, reason
