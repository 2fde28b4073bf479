"""ImageNet classifiers from timm, whose early stages are the trunks of `lightocean-large` and the refiner."""

from typing import Any

from lotrack.errors import InputError


def make_classifier(name: str) -> Any:
    """Return timm's model `name` with random weights."""
    import timm  # importing it takes seconds, and most architectures do not need it

    return timm.create_model(name)


def load_classifier(name: str, weights_path: str | None) -> Any:
    """Return timm's model `name` with the weights in `weights_path`, or from the Hugging Face Hub if that is None.

    The file may omit the weights of stages that the caller discards, so it is checked only for the first layer's.
    """
    import timm

    try:
        if weights_path is None:
            return timm.create_model(name, pretrained=True)
        model = make_classifier(name)
        weights = timm.models.load_state_dict(weights_path)
        missing_keys = model.load_state_dict(weights, strict=False).missing_keys
    except Exception as error:  # the hub client and the unpickler raise many exception types
        source = weights_path or "the Hugging Face Hub"
        raise InputError(f"cannot load the weights of {name} from {source}: {type(error).__name__}") from error
    if next(iter(model.state_dict())) in missing_keys:
        raise InputError(f"{weights_path}: not a state dict of timm's {name}")
    return model
