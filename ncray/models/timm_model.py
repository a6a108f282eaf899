"""Any model of timm (Wightman, PyTorch Image Models), without its head."""

import functools
import importlib.util
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic
import torch
from torch import Tensor

from ncray.core.errors import InputError, first_line, unknown
from ncray.core.files import file_digest
from ncray.core.options import ComponentConfig, optional
from ncray.core.options import Options as BaseOptions
from ncray.models.encoder import Encoder
from ncray.models.weights import hub
from ncray.models.weights.files import read_weights
from ncray.models.weights.pretrained import own_file


def _timm() -> Any:
    if importlib.util.find_spec("timm") is None:
        raise InputError("model timm needs the timm library. Install it with: pip install timm")
    return importlib.import_module("timm")  # Slow to import.


class Timm(Encoder):
    """Any timm model, such as resnet50.a1_in1k or vit_small_patch14_dinov2."""

    name = "timm"

    class Options(BaseOptions):
        id: str
        pretrained: bool | str = False  # `true` takes timm's own weights, and text names a file.
        network: str | None = optional()  # The key of one network, if that file holds several.

        @pydantic.field_validator("id")
        @classmethod
        def _without_owner(cls, given: str) -> str:
            return given.strip().removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")

        @pydantic.field_validator("pretrained", mode="before")
        @classmethod
        def _switch_or_file(cls, given: Any) -> Any:
            with suppress(ValueError):
                return pydantic.TypeAdapter(bool).validate_python(given or False)
            return given

    def __init__(self, options: Options, image_size: int) -> None:
        super().__init__()
        self.net = _network(options, image_size)
        with torch.no_grad():  # No attribute gives the width for all of timm's families.
            self.width = self.net.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        self.net.train()
        stages = getattr(self.net, "feature_info", ())  # timm's own list, with each stage's channels.
        self._channels = {f"net.{stage['module']}": stage["num_chs"] for stage in stages if stage["module"]}
        self.feature_layers = list(self._channels)

    def forward(self, images: Tensor) -> Tensor:
        # A worker's share may be empty, and some models cannot reshape that.
        return self.net(images) if images.shape[0] else images.new_zeros(0, self.width)

    def pooled(self, layer: str, output: Tensor) -> Tensor:
        """The mean over places. timm's families differ in where a stage's output has its channels."""
        channels = self._channels[layer]
        if output.ndim == 3:
            are_last = output.shape[-1] == channels
        else:
            are_last = output.shape[1] != channels or getattr(self.net, "output_fmt", "") == "NHWC"
        return (output.movedim(-1, 1) if are_last else output).flatten(2).mean(2)

    @torch.no_grad()
    def has_feature_map(self, images: Tensor) -> bool:
        """Whether the network's last features are channels × height × width.

        Transformers end in tokens, or with channels last.
        """
        shape = self.net.forward_features(images[:1]).shape
        is_channels_first = getattr(self.net, "output_fmt", "NCHW") == "NCHW"
        return is_channels_first and len(shape) == 4 and shape[1] != shape[2] == shape[3] > 1

    @classmethod
    def prepare(cls, options: Options, download: bool) -> str:
        if isinstance(options.pretrained, str):
            return file_digest(own_file(options.pretrained))
        return file_digest(_published(options.id, download)) if options.pretrained else ""

    @classmethod
    def check_size(cls, options: Options, image_size: int) -> None:
        has_file = isinstance(options.pretrained, str) and Path(options.pretrained).is_file()
        _try_out(options if has_file else cls.Options(id=options.id), image_size)

    @classmethod
    def own_input(cls, options: Options) -> dict[str, Any]:
        described = _description(options.id)
        return {"input_scale": 1.0, "normalize": {"mean": described.mean, "std": described.std}}

    @classmethod
    def user_paths(cls, entry: ComponentConfig) -> dict[str, str]:
        return {"pretrained": entry["pretrained"]} if isinstance(entry["pretrained"], str) else {}


def _description(name: str) -> Any:
    """timm's `PretrainedCfg` for this id. An unknown id is refused, as is a model that does not take RGB."""
    timm = _timm()
    architecture = name.partition(".")[0]
    if "/" in name:
        raise InputError(
            f"model timm: for {name}, give its architecture as `id` and its file as `pretrained`"
        )
    if not timm.is_model(architecture):
        misspelt = unknown("id", architecture, timm.list_models()).partition(" Valid:")[0]
        raise InputError(f"model timm: {misspelt} `timm.list_models()` has them all.")
    tagged = [*timm.models.get_arch_pretrained_cfgs(architecture)]
    if name != architecture and name not in tagged:
        raise InputError(f"model timm: {unknown('id', name, tagged)}")
    described = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    if described.input_size[0] != 3:
        raise InputError(f"model timm: {name} does not take RGB images")
    return described


def _published(name: str, download: bool) -> Path:
    """The file of this model's weights on Hugging Face, in the local cache."""
    described = _description(name)
    if not described.hf_hub_id:
        raise InputError(f"model timm: {name} has no weights on Hugging Face. `pretrained` can name a file.")
    return hub.weights_file(described.hf_hub_id, described.hf_hub_filename, download)


def _network(options: Timm.Options, image_size: int) -> Any:
    create = functools.partial(_timm().create_model, options.id, num_classes=0)
    sized = {"img_size": image_size} if _description(options.id).fixed_input_size else {}
    if not options.pretrained:
        return create(**sized)
    if options.pretrained is True:
        path = _published(options.id, download=True)
        source: dict[str, Any] = {"file": str(path), "custom_load": path.suffix == ".npz"}
        return create(pretrained=True, pretrained_cfg_overlay=source, **sized)
    path, net = own_file(options.pretrained), create(**sized)
    try:
        net.load_state_dict(read_weights(path, net.state_dict(), options.network))
    except InputError:
        if not sized:
            raise
        # The file may be for the model's usual size, and timm then resamples its position embeddings.
        source = {"state_dict": read_weights(path, create().state_dict(), options.network)}
        return create(pretrained=True, pretrained_cfg_overlay=source, **sized)
    return net


@functools.cache
def _try_out(options: Timm.Options, image_size: int) -> None:
    """Build the model once, and raise `InputError` if it cannot take images of this size."""
    _description(options.id)
    try:
        with torch.random.fork_rng(devices=[]):
            Timm(options, image_size)
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"model timm: {options.id} cannot take a train.image_size of {image_size} ({first_line(error)})"
        ) from None
