"""Looking inside a trained model: its features in two dimensions, and Grad-CAM."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ncray.config.inputs import InputSettings
from ncray.data.batches import BatchSource, outputs
from ncray.models.encoder import Encoder, Wrapper
from ncray.models.timm_model import Timm
from ncray.plugin.method import Method
from ncray.training.restore import Restored

Arrays = dict[str, Any]
_GRAD_CAM_IMAGES = 8


def feature_plane(restored: Restored) -> Arrays:
    """Test images' features on their first two principal components."""
    method, data, epoch = restored
    settings, test = method.setup.settings, data.splits["test"]
    is_quick = data.spec.kind == "vector" or (data.spec.kind == "image" and data.spec.size <= 64)
    count = 600 if is_quick else 200  # Texts and large images are slow on a CPU.
    sample = test.subset(np.sort(np.random.RandomState(0).permutation(len(test))[:count]))
    features_nd = outputs(
        method.features, BatchSource(sample, data.spec, settings, method.setup.dist), 32
    ).double()
    left, values, _ = torch.linalg.svd(features_nd - features_nd.mean(dim=0), full_matrices=False)
    points_n2 = functional.pad((left * values)[:, :2], (0, max(0, 2 - len(values))))
    return {
        "points": points_n2.numpy(),
        "share": float(values[:2].square().sum() / values.square().sum()),
        "labels": sample.labels,
        "groups": sample.groups,
        "epoch": epoch,
    }


def grad_cam(restored: Restored) -> Arrays:
    """Grad-CAM of a few test images from different classes and groups, the same for every method."""
    method, data, epoch = restored
    settings, dist, test = method.setup.settings, method.setup.dist, data.splits["test"]
    rows = np.random.RandomState(0).permutation(len(test))
    firsts = [
        np.unique(cells[rows], return_index=True)[1]
        for cells in (test.labels, 2**20 * test.labels + test.groups)
    ]
    places = list(dict.fromkeys([*firsts[0], *firsts[1], *range(min(len(rows), _GRAD_CAM_IMAGES))]))
    sample = test.subset(rows[places[:_GRAD_CAM_IMAGES]])
    maps_nhw, predicted_n = class_maps(
        method, BatchSource(sample, data.spec, settings, dist).inputs(slice(None))
    )
    unscaled = InputSettings(image_size=settings.image_size, crop=settings.crop, input_scale=255)
    images_nchw = BatchSource(sample, data.spec, unscaled, dist).inputs(slice(None))
    return {
        "images": images_nchw.permute(0, 2, 3, 1).round().clamp(0, 255).byte().numpy(),
        "maps": maps_nhw.numpy(),
        "labels": sample.labels,
        "predicted": predicted_n.numpy(),
        "epoch": epoch,
    }


def class_maps(method: Method, images: Tensor) -> tuple[Tensor, Tensor]:
    """Grad-CAM (Selvaraju et al., ICCV 2017) for the predicted class, and that class.

    A map is ReLU(Σ_c mean(∂logit/∂A_c) · A_c), where A is the encoder's last feature map larger than 1 × 1.
    Where several encoders feed the head, the sum runs over them all. Without convolutions, maps are 0 × 0.
    """
    last: dict[nn.Module, Tensor] = {}

    def watch(encoder: nn.Module, layer: nn.Module) -> Any:
        def keep(_layer: nn.Module, _inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim == 4 and min(output.shape[2:]) > 1:
                last[encoder] = output

        return layer.register_forward_hook(keep)

    encoders = [
        part for part in method.modules() if isinstance(part, Encoder) and _is_convolutional(part, images)
    ]
    hooks = [watch(encoder, layer) for encoder in encoders for layer in encoder.modules()]
    with torch.enable_grad():
        try:
            logits_nk = functional.linear(method.features(images.detach().requires_grad_()), *method.head())
        finally:
            for hook in hooks:
                hook.remove()
        best_n, predicted_n = logits_nk.max(dim=1)
        if not last:
            return torch.zeros(len(images), 0, 0), predicted_n
        gradients = torch.autograd.grad(best_n.sum(), list(last.values()))
    maps = [
        (gradient.mean(dim=(2, 3), keepdim=True) * activations.detach()).sum(dim=1)
        for gradient, activations in zip(gradients, last.values(), strict=True)
    ]
    return torch.stack(maps).sum(dim=0).relu(), predicted_n


def _is_convolutional(encoder: nn.Module, images: Tensor) -> bool:
    """Whether the encoder has feature maps for Grad-CAM to watch."""
    if isinstance(encoder, Wrapper):  # The encoder inside it is watched.
        return False
    if isinstance(encoder, Timm):
        return encoder.has_feature_map(images)
    return any(isinstance(layer, nn.Conv2d) for layer in encoder.modules())
