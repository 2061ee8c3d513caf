"""What a trained model gains before it is saved, whichever learner made it.

That is its threshold, its prediction intervals, its alarm, and the typical rows that reasons are set against.
"""

from dataclasses import replace
from typing import TypeVar

from netsharp.learners.conformal import Trial, with_bounds
from netsharp.learners.familiarity import with_alarm
from netsharp.model.background import typical_rows
from netsharp.model.decision import decided
from netsharp.model.predictor import PREDICTION
from netsharp.options import OF_DECISIONS
from netsharp.training import Outcome
from netsharp.training.problem.problem import stream
from netsharp.training.recipes.photos.saved import with_learned_photos
from netsharp.training.thresholds import decided_apart, with_best_decision

_Outcome = TypeVar("_Outcome", bound=Outcome)


def finished(outcome: _Outcome) -> _Outcome:
    problem = outcome.problem
    model = with_learned_photos(with_alarm(outcome.model, problem), problem)
    schema, left_out = model.schema, outcome.left_out
    if not (schema.image or schema.takes_tensors):
        rng = stream(problem.settings, "summaries")
        schema = replace(
            schema, background=typical_rows(problem.dataset.features, problem.training_rows, schema, rng)
        )
    if not schema.classes:
        model = replace(model, schema=schema)
        if held_out := outcome.held_out:
            rows, predicted = held_out.rows, held_out.outputs[PREDICTION]
            trial = Trial(
                problem.dataset.features,
                rows,
                problem.targets.values,
                predicted,
                problem.groups_of(rows),
            )
            model = with_bounds(model, trial, problem.settings)
        return replace(outcome, model=model, left_out=held_out)

    if threshold := problem.settings.threshold:
        schema = replace(schema, threshold=float(threshold))
        left_out = left_out and replace(left_out, outputs=decided(left_out.outputs, schema))
    elif schema.metric in OF_DECISIONS and (held_out := outcome.held_out):
        truth = problem.targets.values[held_out.rows]
        left_out = replace(held_out, outputs=decided_apart(schema, held_out.outputs, truth))
        schema = with_best_decision(schema, held_out.outputs, truth)
    return replace(outcome, model=model.deciding_by(schema), left_out=left_out)
