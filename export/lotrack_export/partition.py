"""The export plan of a network: its partition into graphs, and the programs that connect them through buffers."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor, nn

from lotrack.matchers.base import MatcherConfig
from lotrack_train.models import TrackerNetwork

type Tensors = dict[str, Tensor]
type ProgramRun = tuple[str, Tensors]  # a program name, and the values of its input buffers

# The tensors, and buffers, that hold crops with pixel values from 0 to 255.
CROP_TENSORS = ("template_crop", "search_crop", "small_search_crop", "refiner_crop")
STEM_CONV_NAME = "stem.0.0"  # the first convolution of most backbones


class ExampleInput(NamedTuple):
    """One input to a network. Crops are uint8 BGR, and the first template is the static one."""

    templates: Tensor  # (template_count, template_size, template_size, 3)
    template_metadata: Tensor  # one entry per template; its shape depends on the architecture
    search_crop: Tensor  # (search_size, search_size, 3)


@dataclass(frozen=True)
class Subgraph:
    """A module that is exported as one ONNX graph."""

    module: nn.Module
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    int8_module: nn.Module | None = None  # an equivalent module to quantize; None if INT8 would not be faster

    @property
    def tensor_names(self) -> tuple[str, ...]:
        return self.input_names + self.output_names


@dataclass(frozen=True)
class SubgraphCall:
    """One execution of a subgraph. A tensor is bound to the buffer of the same name unless `bindings` maps it."""

    graph: str
    bindings: Mapping[str, str] = field(default_factory=dict)

    def get_buffer_name(self, tensor_name: str) -> str:
        return self.bindings.get(tensor_name, tensor_name)


type Program = list[SubgraphCall]


@dataclass(frozen=True)
class ExportPlan:
    """Everything that the exporter needs to know about one architecture.

    Attributes:
        subgraphs: By graph name. `fusion_heads` must compute the network's output.
        programs: By program name.
        buffer_roles: By buffer name. Crop buffers default to `input`, and all others to `state`.
        make_trace_inputs: Returns the program runs that load an example's templates and execute every graph that
            the `search` program does not.
        matcher_config: The config that the runtime needs to crop inputs for the network and decode its output.
    """

    subgraphs: dict[str, Subgraph]
    programs: dict[str, Program]
    buffer_roles: dict[str, str]
    make_trace_inputs: Callable[[ExampleInput], list[ProgramRun]]
    matcher_config: MatcherConfig

    def get_buffer_role(self, buffer_name: str) -> str:
        return self.buffer_roles.get(buffer_name, "input" if buffer_name in CROP_TENSORS else "state")


class MethodModule(nn.Module):
    """Wraps a bound method of `network` as a module, so that it can be exported."""

    def __init__(self, network: TrackerNetwork, method: Callable[..., Tensor | tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.network = network  # registers the parameters that `method` uses
        self.forward = method
        self.eval()


def to_interleaved_input(crop: Tensor) -> Tensor:
    """Convert a uint8 (size, size, 3) crop to the float32 (1, 1, size, 3 * size) input of a backbone graph."""
    return crop.flatten(1)[None, None].float()


def make_interleaved_backbone(backbone: nn.Module, stem_conv_name: str = STEM_CONV_NAME) -> nn.Module:
    """Return a copy of `backbone` that takes `to_interleaved_input(crop)`, so the runtime never transposes a crop."""
    backbone = copy.deepcopy(backbone)
    planar_conv = backbone.get_submodule(stem_conv_name)
    assert isinstance(planar_conv, nn.Conv2d)
    kernel_size, stride, padding = (
        (int(pair[0]), 3 * int(pair[1])) for pair in (planar_conv.kernel_size, planar_conv.stride, planar_conv.padding)
    )
    interleaved_conv = nn.Conv2d(1, planar_conv.out_channels, kernel_size, stride, padding, bias=False)
    interleaved_conv.weight.data = planar_conv.weight.permute(0, 2, 3, 1).reshape(interleaved_conv.weight.shape)
    backbone.set_submodule(stem_conv_name, interleaved_conv)
    return backbone.eval()


def make_backbone_subgraphs(
    network: TrackerNetwork,
    make_int8_module: Callable[[nn.Module], nn.Module] | None = None,
    stem_conv_name: str = STEM_CONV_NAME,
) -> dict[str, Subgraph]:
    """Return the two backbone graphs. With `make_int8_module`, which converts a backbone, they get INT8 variants."""
    backbones: Iterable[tuple[str, nn.Module, str, str]] = (
        ("template_backbone", network.template_backbone, "template_crop", "features"),
        ("search_backbone", network.backbone, "search_crop", "search_features"),
    )
    return {
        name: Subgraph(
            make_interleaved_backbone(backbone, stem_conv_name),
            (input_name,),
            (output_name,),
            int8_module=make_int8_module(backbone) if make_int8_module else None,
        )
        for name, backbone, input_name, output_name in backbones
    }


def make_search_programs(initial_bindings: Mapping[str, str]) -> dict[str, Program]:
    """Return the programs that evaluate a search crop. `initial_bindings` selects the initial template's buffers."""
    backbone_call = SubgraphCall("search_backbone")
    initial_heads_call = SubgraphCall("fusion_heads", initial_bindings)
    return {
        "search": [backbone_call, SubgraphCall("fusion_heads")],
        "search_initial": [backbone_call, initial_heads_call],
        "verify": [initial_heads_call],
    }
