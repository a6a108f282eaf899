"""Default training settings that several datasets share. `docs/reference/recipes.md` gives their sources."""

from typing import Any

# A recipe is laid out like a sweep file, and gives its defaults: `bias_ratios`, `train`, `select`, `headline`
# and the like. Its `dataset` has the dataset's options. Make one with `recipe`, `standard` or `medical`.
Recipe = dict[str, Any]
FOUR_RATIOS = ["0.5%", "1%", "2%", "5%"]
CROP_AND_FLIP = {"augment": {"pad": 4, "flip": True}, "normalize": "cifar"}
# The papers' MLPs divide pixels by 255 twice, and their learning rates belong to that scale.
SMALL_PIXELS = {"input_scale": 1 / 255}


def recipe(ratios: list[Any], /, **train: Any) -> Recipe:
    """A recipe with these bias ratios and `train:` settings.

    A bias guesser trains for at most `guesser_epochs`. Beyond that it learns the conflicting samples.
    """
    usual = {"select": "val/acc_unbiased", "guesser_epochs": train.pop("guesser_epochs", 10)}
    return {"bias_ratios": ratios, "train": train} | usual


def pretrained_model(recipe: Recipe) -> str | None:
    """The name of the recipe's model, if that starts from pretrained weights."""
    model = recipe["train"].get("model")
    return model["name"] if isinstance(model, dict) and model.get("pretrained") else None


def colored(ratios: list[str], **train: Any) -> Recipe:
    """The recipe for coloured digits, with an MLP."""
    # There is no early stopping, because accuracy improves in bursts and a patience would stop too soon.
    return recipe(ratios, **{"model": "mlp", "lr": 1e-3, "weight_decay": 1e-5} | train)


PUBLISHED_MNIST = colored(FOUR_RATIOS, image_size=28, epochs=200, **SMALL_PIXELS) | {"select": "last"}
# After a second epoch, this network's guesser would begin to read the digits.
CNN_MNIST = recipe(
    FOUR_RATIOS,
    model="cnn",
    image_size=28,
    epochs=15,
    batch_size=128,
    optimizer="sgd",
    lr=0.05,
    weight_decay=1e-3,
    schedule="cosine",
    augment={"rotate": 10, "pad": 2},
) | {"validation": "biased", "select": "val/acc_guessed", "guesser": {"train": {"epochs": 1}}}


def cifar(**train: Any) -> Recipe:
    """The recipe for Corrupted CIFAR-10, with a ResNet-20."""
    schedule = {"name": "step", "every": 100, "factor": 0.8}
    return recipe(
        FOUR_RATIOS, model="resnet20", image_size=32, epochs=200, schedule=schedule, **CROP_AND_FLIP, **train
    )


CIFAR_BY_TYPE = (cifar(optimizer="sgd", lr=0.05, weight_decay=2e-4), cifar(lr=1e-2))


def photographs(ratios: list[Any], epochs: int, **train: Any) -> Recipe:
    """The ResNet-18 recipe for photographs. Choose `epochs` to come to about the authors' 50,000 steps."""
    usual = {"model": "resnet18", "image_size": 224, "batch_size": 64, "lr": 1e-4, "epochs": epochs}
    return recipe(ratios, **usual | CROP_AND_FLIP | train)


def standard(**train: Any) -> Recipe:
    """The recipe of Sagawa et al. for Waterbirds and CelebA."""
    model = {"name": "resnet50", "pretrained": "IMAGENET1K_V1"}
    usual = {"model": model, "image_size": 224, "normalize": "imagenet", "batch_size": 128}
    base = recipe(["none"], **usual, optimizer="sgd", weight_decay=1e-4, **train)
    return base | {"select": "val/acc_worst_group", "headline": "acc_worst_group"}


def medical(ratios: list[Any], batch_size: int = 256) -> Recipe:
    """The recipe of Mouheb et al., with MEDFAIR's input: images stored at 256 pixels and cropped to 224."""
    return recipe(
        ratios,
        guesser_epochs=8,
        image_size=224,
        crop=0.875,
        augment={"flip": True, "rotate": 15},
        normalize="imagenet",
        epochs=200,
        batch_size=batch_size,
        lr=5e-4,
        schedule={"name": "plateau", "patience": 20, "factor": 0.1, "min_lr": 5e-7},
    ) | {"select": "val/loss", "early_stopping": {"monitor": "val/loss", "patience": 10}}


# Without bias labels, the last epoch would be a poor choice for networks that overfit as quickly as these.
_BY_KIND: Recipe = {"select_without_groups": "val/loss"}
VECTORS = _BY_KIND | recipe(["none"], model={"name": "mlp", "widths": [128, 128]}, epochs=20)
# The model gives the rest, by whether it is frozen. As a list, it yields wholly to a model that is named.
TEXT = _BY_KIND | recipe(["none"], model=[{"name": "transformer", "freeze": True, "neck": [256]}])
ARRAY_IMAGES = _BY_KIND | recipe(["none"], model="resnet20", batch_size=128, epochs=30, schedule="cosine")
OWN_DATA = {"default": medical(["none"]), "vector": VECTORS, "text": TEXT}
