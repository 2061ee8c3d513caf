"""What was understood and chosen before training, by heading."""

from netsharp.training import Outline, Plan
from netsharp.training.recipes.design import Facts
from netsharp.wording import counted


def method_facts(plan: Outline) -> Facts:
    split = f": {plan.split}" if plan.split else ""
    if isinstance(plan, Plan):
        rate = f", learning rate {plan.learning_rate:g}" if plan.learning_rate else ""
        learner = {"Network": f"{plan.description}, {counted(plan.network.parameter_count, 'parameter')}"}
        method = {
            "Scaling": plan.normalizer,
            "Training": f"{counted(plan.epochs, 'epoch')} of {plan.optimizer}, "
            f"batch size {plan.batch_size:,}{rate}",
        }
    else:
        learner, method = {"Learner": plan.description}, {"Scaling": describe_scaling(plan.normalizer)}
    return {
        **learner,
        **plan.facts,
        "Split": f"{counted(plan.training_rows, 'row')} to train on, "
        f"{plan.validation_rows:,} to validate{split}",
        **method,
    }


def describe_scaling(normalizer: str) -> str:
    """For a classic learner, whose estimator in Python would not scale."""
    if normalizer == "none":
        return "none"
    return f"{normalizer}: the numbers are scaled to a common size, inside the model"
