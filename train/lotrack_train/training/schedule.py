"""The schedules of a run, as functions of the step. The confidence stage restarts the learning rate and the EMA."""

from ..config import TrainingConfig

WARMUP_STEPS = 150
SGD_FINAL_LR_FACTOR = 0.2  # at the end of a stage
MAX_EMA_HORIZON = 3000  # steps


def get_decay_steps(config: TrainingConfig) -> int:
    return config.steps // 3 if config.decay_steps is None else config.decay_steps


def get_lr_factor(config: TrainingConfig, step: int) -> float:
    """Return the multiplier of `config.learning_rate`: linear warmup, then linear (Muon) or exponential (SGD) decay."""
    stage_steps, decay_steps = config.steps, get_decay_steps(config)
    if step >= config.steps:
        step, stage_steps, decay_steps = step - config.steps, config.confidence_steps, config.confidence_steps
    if config.optimizer == "sgd":
        decay_factor = SGD_FINAL_LR_FACTOR ** (step / stage_steps)
    else:
        decay_factor = (stage_steps - step) / max(decay_steps, 1)
    return min((step + 1) / WARMUP_STEPS, 1, decay_factor)


def get_ema_rate(config: TrainingConfig, step: int) -> float:
    """Return the weight of this step in the EMA, whose horizon is a tenth of the stage's completed steps."""
    completed_steps = step + 1 - (config.steps if step >= config.steps else 0)
    return 1 / min(max(completed_steps / 10, 1), MAX_EMA_HORIZON)


def is_batch_norm_frozen(config: TrainingConfig, step: int) -> bool:
    """Return whether `step` is in the last third of the decay.

    A network with two search sizes trains with fixed batch norm statistics there, so that its weights fit the single
    set of statistics that inference uses for both sizes.
    """
    return step >= config.steps - get_decay_steps(config) // 3
