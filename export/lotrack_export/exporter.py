"""Exporting a checkpoint. The output directory is not touched until every graph has passed validation."""

import dataclasses
import io
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from lotrack.errors import InputError
from lotrack.manifest import MANIFEST_FILENAME
from lotrack_train.checkpoint import build_ema_network, load_checkpoint
from lotrack_train.models.refiner import Refiner

from .architectures import make_export_plan
from .architectures.refiner import add_refiner, run_refiner_reference
from .manifest_writer import get_graph_filenames, write_manifest
from .operators import OPSET_VERSION
from .partition import Subgraph, Tensors
from .quantization import cast_crops_to_uint8, quantize_model
from .sample_inputs import make_calibration_crops, make_dataset_crops, make_demo_crops
from .tracing import Arrays, run_reference, select_arrays, trace_programs
from .validation import run_onnx_model, validate_fp32_graph, validate_int8_graph, validate_partition


def export_model(
    checkpoint_name: str, output_directory: Path, dataset_directory: Path | None = None, replace: bool = False
) -> dict[str, float]:
    """Export the EMA weights of a checkpoint as a model directory.

    Args:
        checkpoint_name: The path of a checkpoint, or the name of a shipped model.
        output_directory: Must be absent or empty, or a model directory if `replace` is true.
        dataset_directory: A dataset to validate on, in addition to the demo sequence. It does not affect the output.
        replace: Whether to overwrite the model in `output_directory`.

    Returns:
        The error against PyTorch of the partitioned network and of each graph, by description.

    Raises:
        InputError: The checkpoint, the dataset or `output_directory` cannot be used.
        LoTrackError: A graph failed validation.
    """
    _check_output_directory(output_directory, replace)
    checkpoint = load_checkpoint(checkpoint_name)
    network = build_ema_network(checkpoint)
    plan = make_export_plan(network)
    refiner = Refiner.from_checkpoint_entry(checkpoint["refiner"]) if "refiner" in checkpoint else None
    if refiner:
        plan = add_refiner(plan, refiner)

    examples = list(make_demo_crops(network.CROP_SPEC))
    if dataset_directory:
        examples += make_dataset_crops(network.CROP_SPEC, dataset_directory)
    traces = [trace_programs(plan, example) for example in examples]
    expected_outputs = [run_reference(network, example) for example in examples]
    errors = {"partitioned network": validate_partition(plan, "fusion_heads", traces, expected_outputs)}
    if refiner:
        expected_outputs = [run_refiner_reference(refiner, example) for example in examples]
        errors["fused refiner"] = validate_partition(plan, "refiner", traces, expected_outputs)

    calibration_traces = []
    if any(subgraph.int8_module is not None for subgraph in plan.subgraphs.values()):
        calibration_traces = [trace_programs(plan, example) for example in make_calibration_crops(network.CROP_SPEC)]

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    # Stage on the file system of `output_directory`, so that moving the files is a rename.
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory)
        for name, subgraph in plan.subgraphs.items():
            traced_tensors = [trace[name] for trace in traces]
            errors[name] = _export_fp32_graph(staging_directory, name, subgraph, traced_tensors)
            if subgraph.int8_module is not None:
                errors[f"{name} in INT8"] = _export_int8_graph(
                    staging_directory,
                    name,
                    dataclasses.replace(subgraph, module=subgraph.int8_module),
                    traced_tensors,
                    calibration_tensors=[trace[name] for trace in calibration_traces],
                )
        write_manifest(staging_directory, checkpoint["architecture"], plan, traces[0])
        _move_model_files(staging_directory, output_directory)
    return errors


def _check_output_directory(directory: Path, replace: bool) -> None:
    is_empty_directory = directory.is_dir() and not any(directory.iterdir())
    is_replaceable = replace and (directory / MANIFEST_FILENAME).exists()
    if directory.exists() and not (is_empty_directory or is_replaceable):
        raise InputError(
            f"{directory} already exists; choose another path, or add --replace if it is a model directory"
        )


def _export_fp32_graph(directory: Path, name: str, subgraph: Subgraph, traced_tensors: list[Tensors]) -> float:
    """Validate and write a graph, with the first of `traced_tensors` as its reference. Returns its error."""
    model = _convert_to_onnx(subgraph, traced_tensors[0])
    error = validate_fp32_graph(name, model, subgraph, traced_tensors)
    _write_graph(directory, get_graph_filenames(name), model, select_arrays(traced_tensors[0], subgraph.tensor_names))
    return error


def _export_int8_graph(
    directory: Path, name: str, subgraph: Subgraph, traced_tensors: list[Tensors], calibration_tensors: list[Tensors]
) -> float:
    """Quantize, validate and write a graph. Returns its error."""
    calibration_inputs = [select_arrays(tensors, subgraph.input_names) for tensors in calibration_tensors]
    model = quantize_model(_convert_to_onnx(subgraph, traced_tensors[0]), calibration_inputs)
    error = validate_int8_graph(name, model, subgraph, traced_tensors)
    # The reference holds the INT8 graph's own outputs, so that the runtime can check it with the FP32 tolerance.
    inputs = cast_crops_to_uint8(select_arrays(traced_tensors[0], subgraph.input_names))
    (outputs,) = run_onnx_model(model, [inputs])
    reference = inputs | dict(zip(subgraph.output_names, outputs, strict=True))
    _write_graph(directory, get_graph_filenames(name, int8=True), model, reference)
    return error


def _convert_to_onnx(subgraph: Subgraph, example_tensors: Tensors) -> onnx.ModelProto:
    """Trace `subgraph` to ONNX, with batch norm folded into the convolutions."""
    stream: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", ".*(trace|constant)")  # shapes are meant to become constants
        torch.onnx.export(
            subgraph.module,
            tuple(example_tensors[name] for name in subgraph.input_names),
            stream,
            input_names=subgraph.input_names,
            output_names=subgraph.output_names,
            opset_version=OPSET_VERSION,
            dynamo=False,  # only the TorchScript exporter can write opset 11
        )
    return onnx.load_from_string(stream.getvalue())


def _write_graph(directory: Path, filenames: dict[str, str], model: onnx.ModelProto, reference: Arrays) -> None:
    onnx.save(model, directory / filenames["file"])
    np.savez_compressed(directory / filenames["reference"], **reference)


def _move_model_files(staging_directory: Path, output_directory: Path) -> None:
    """Move the manifest last, so that an interrupted move never leaves a new manifest without its files."""
    output_directory.mkdir(exist_ok=True)
    for path in sorted(staging_directory.iterdir(), key=lambda path: path.name == MANIFEST_FILENAME):
        path.replace(output_directory / path.name)
