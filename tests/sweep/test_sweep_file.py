import random

import pytest
import yaml

from ncray import InputError
from ncray.sweep import yaml_text
from ncray.sweep.grid import parse_ratio
from ncray.sweep.shipped import shipped_sweeps
from tests.support import helpers
from tests.support.helpers import resolve, small

BASE = "datasets: [colored_digits]\nmethods: [vanilla]\n"
CLEAN = """\
datasets: [colored_digits]
bias_ratios: [0.005]
methods: [{name: etf_debias}]
seeds: [10]
train: {lr: 0.0005, optimizer: adam, model: resnet34}
"""


@pytest.fixture
def written(tmp_path):
    def write(text):
        path = tmp_path / "sweep.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.0005", "5e-4"),
        CLEAN.replace("0.0005", "'5e-4'"),
        CLEAN.replace("0.005]", "0.5 %]"),
        CLEAN.replace("0.005]", "0.5\u00a0%]"),
        CLEAN.replace("etf_debias", "ETF-Debias").replace("resnet34", "ResNet-34").replace("adam", "Adam"),
        CLEAN.replace("[", "").replace("]", ""),
        CLEAN.replace("10", "010").replace(": ", ":\u00a0"),
        CLEAN.replace("lr: 0.0005", "<<: {lr: 0.0005}"),
        CLEAN + "resources:\n  # workers: 2\n",
        CLEAN + "resources: {gpus_per_worker: Auto}",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
    ],
    ids=range(12),
)
def test_spellings_that_just_work(written, text):
    assert resolve(written(text)) == resolve(written(CLEAN))


@pytest.mark.parametrize(
    "setting",
    [
        "resources: {gpus_per_worker: '0.25', cpus_per_worker: '0.5', workers: '1', retries: '3'}",
        "train: {epochs: '3', betas: ['0.5', '0.9'], model: {name: mlp, widths: ['8']}}",
        "early_stopping: {patience: '3'}",
        "metrics: {every: '2'}",
        "seeds: ['4']",
    ],
)
def test_a_quoted_number_is_that_number(written, setting):
    assert resolve(written(BASE + setting)) == resolve(written(BASE + setting.replace("'", "")))


def nested_aliases():
    lines = ["a0: &a0 [1, 2, 3, 4, 5, 6, 7, 8, 9]"]
    lines += [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 12)]
    return "\n".join(lines)


HUNDRED = list(range(1, 101))
BAD = [
    (BASE + "seed: [0]", "Did you mean seeds"),
    (BASE + "lr: 0.1", "Did you mean train.lr?"),
    (BASE + "train: {epoch: 3}", "train: unknown key 'epoch'. Did you mean epochs?"),
    (BASE + "train: {model: resnet43}", "Did you mean resnet34"),
    (BASE + "train: {model: {name: mlp, small_stem: true}}", "model mlp: unknown key 'small_stem'"),
    (BASE + "train: {optimizer: lars}", "train.optimizer: should be 'adam', 'adamw' or 'sgd'"),
    (BASE + "train: {lr: -1}", "train.lr: should be greater than 0"),
    (BASE + "train: {lr: .nan}", "train.lr"),
    (BASE + "train: {epochs: true}", "epochs should be a number"),
    (BASE + "train: {epochs: 1:30}", "train.epochs"),
    (BASE + "train: {momentum: 0.5}", "train.momentum would be ignored"),
    (BASE + "train: [{momentum: 0.5}, {momentum: 0.9}]", "train.momentum would be ignored"),
    (BASE + "keep:", "keep: should be 'selected', 'last', 'stages' or 'none'"),
    (BASE + "plugins: ~nobody-here/mine.py", "neither an installed package"),
    (BASE + "plugins: " + "x" * 300, "neither an installed package"),
    (BASE + "bias_ratios: none", "is generated at a bias ratio"),
    (BASE + "train: fast", "train: expected settings"),
    (BASE + "train: {lr: []}", "train.lr is empty"),
    (BASE + "train: {lr: [0.1, 1e-1]}", "train.lr: 0.1 is repeated"),
    (BASE + "recipe: publised", "unknown recipe 'publised'"),
    (BASE + "blocks: [{method: vanilla}]", "block 1: unknown key 'method'. Did you mean methods"),
    (BASE + "blocks: []", "blocks is empty"),
    (BASE + "blocks: [{}, {select: last}]", "Keep one rule"),
    (BASE + "bias_ratios: [5]", "Write 5%."),
    (BASE + "bias_ratios: [0.5]", "Write 0.5%, or 50%"),
    (BASE + "bias_ratios: [101%]", "more than 100%"),
    (BASE + "bias_ratios: [-1%]", "is not a ratio"),
    (BASE + "bias_ratios: 0,5%", "is not a ratio"),
    (BASE + "bias_ratios: [1%, 0.01]", "bias_ratios: 1% is repeated"),
    (BASE + "bias_ratios: []", "bias_ratios is empty"),
    (BASE + "seeds: [0, 1, 0]", "seeds: 0 is repeated"),
    (BASE + "seeds: [1.5]", "is not a seed"),
    (BASE + "seeds: !!int [1]", "expected a scalar"),
    (BASE + "seeds: []", "seeds is empty"),
    (BASE + "methods: [etf_debias]", "line 3: the key 'methods' is repeated"),
    (BASE + "train: {lr: 1, epochs: 2, lr: 2}", "the key 'lr' is repeated"),
    (BASE + "select: test/acc", "would let test data steer"),
    (BASE + "select: val/acc_unbaised", "Did you mean val/acc_unbiased"),
    (BASE + "select: early_stop", "needs an early_stopping section"),
    (BASE + "early_stopping: {monitor: test/loss}", "would let test data steer"),
    (BASE + "validation: none\nearly_stopping: {patience: 3}", "has no validation split"),
    (BASE + "resources: {workers: 2, gpus_per_worker: 0.5}", "a fraction needs workers: 1"),
    (BASE + "resources: {gpus_per_worker: 2}", "auto, 0, 1 or a fraction"),
    (BASE + "resources: {workers: 4}\ntrain: {model: resnet20, batch_size: 7}", "needs at least 8"),
    (BASE + "name: ../up", "cannot be a folder's name"),
    (BASE + "train:\n\tlr: 1", "never tabs"),
    (BASE + "seeds: [0", "line 4"),
    (BASE + "name: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
    (BASE.encode() + b"name: caf\xe9", "not UTF-8"),
    (BASE.replace("vanilla", "etf_debais"), "Did you mean etf_debias?"),
    (BASE.replace("vanilla", "vanilla, Vanilla"), "methods: vanilla is repeated"),
    (BASE.replace("vanilla", "{name: etf_debias, alfa: 1}"), "method etf_debias: unknown key 'alfa'"),
    (BASE.replace("vanilla", "{name: etf_debias, alpha: -1}"), "method etf_debias.alpha: should be greater"),
    (BASE.replace("vanilla", "{alpha: 1}"), "has no name"),
    (BASE.replace("vanilla", ""), "methods is empty"),
    (BASE.replace("colored", "coloured"), "Did you mean colored_digits"),
    ("methods: vanilla", "names no datasets"),
    ("", "it is empty"),
    ("- vanilla", "should hold settings"),
    (BASE + "#" * 1_000_000, "over 1 MB"),
    (
        BASE + f"seeds: &n {HUNDRED}\ntrain: {{epochs: *n, lr: *n, batch_size: *n}}",
        "more than 100,000 trials",
    ),
    (BASE + f"blocks: [&b {{seeds: {HUNDRED}}}{', *b' * 400}]", "more than 100,000 trials"),
    (nested_aliases(), "aliases expanded"),
    (BASE + "seeds: &loop [*loop]", "before its anchor is complete"),
    (BASE + "seeds: " + "[" * 40 + "]" * 40, "levels deep"),
]


@pytest.mark.parametrize(("text", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_bad_input_gets_one_message_and_leaves_nothing(written, command, tmp_path, text, cause):
    status, output, error = command("run", written(text), "--out", tmp_path / "out")
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert cause in error
    assert not (tmp_path / "out").exists()


def test_the_grid_is_the_product_of_its_axes():
    cells = resolve(
        {
            "datasets": ["colored_digits", {"name": "colored_mnist", "bias_ratios": [0]}],
            "bias_ratios": ["1%", 0.02],
            "methods": ["vanilla", {"name": "etf_debias", "alpha": [0.4, 0.8]}],
            "seeds": range(3),
            "train": {"lr": [0.1, 0.2]},
        }
    )
    assert [(cell.dataset, cell.bias_ratio) for cell in cells[::6]] == [
        ("colored_digits", 0.01),
        ("colored_digits", 0.02),
        ("colored_mnist", 0),
    ]
    variants = [(cell.details.get("method.alpha"), cell.details["train.lr"]) for cell in cells]
    assert variants == [(alpha, lr) for alpha in (None, 0.4, 0.8) for lr in (0.1, 0.2)] * 3
    assert all(list(cell.trials) == [0, 1, 2] for cell in cells)


def test_a_list_by_nature_is_an_axis_only_as_a_list_of_lists():
    assert len(resolve(small(train={"betas": [0.5, 0.9], "model": {"name": "mlp", "widths": [9, 9]}}))) == 1
    assert (
        len(resolve(small(train={"betas": [[0.5, 0.9], [0, 0.9]], "model": {"widths": [[9], [9, 9]]}}))) == 4
    )


def test_whole_sections_can_be_axes_and_keep_the_recipe():
    pairs = [{"lr": 0.1}, {"optimizer": "sgd", "schedule": [None, "step"]}]
    cells = resolve(small(train=pairs, early_stopping=[None, {"patience": 3}]))
    assert len(cells) == 6
    assert {(cell.model, cell.details["train.batch_size"]) for cell in cells} == {("mlp", 64)}


def test_blocks_merge_mappings_replace_lists_and_share_cells():
    blocks = [{}, {"name": "more", "seeds": [1, 2]}, {"train": {"lr": 0.5}, "methods": ["etf_debias"]}]
    shared, own = resolve(small(seeds=[0, 1], blocks=blocks))
    assert (list(shared.trials), shared.tables) == ([0, 1, 2], ["", "more"])
    assert (own.method, own.details["train.lr"], own.epochs) == ("etf_debias", 0.5, 3)


def test_a_section_written_as_a_list_merges_like_any_other():
    pairs, own = [{"optimizer": "adam"}, {"optimizer": "sgd"}], {"model": "resnet20", "epochs": 7}
    for sweep in (small(train=own, blocks=[{"train": pairs}]), small(train=pairs, blocks=[{"train": own}])):
        assert [(cell.model, cell.epochs) for cell in resolve(sweep)] == [("resnet20", 7)] * 2
    cells = resolve(small(early_stopping=[{"patience": 3}, None]), "early_stopping.train_on=true")
    assert [cell.settings["early_stopping"] for cell in cells] == [
        {"monitor": "val/loss", "patience": 3, "train_on": True},
        None,
    ]


def test_naming_the_same_model_keeps_its_options_and_naming_methods_replaces_them():
    sweep = small(
        train={"model": {"name": "mlp", "widths": 20}}, methods={"name": "etf_debias", "alpha": 0.1}
    )
    (cell,) = resolve(sweep, "train.model=MLP", "methods=[etf_debias]")
    assert (cell.details["train.model.widths"], cell.details["method.alpha"]) == ("[20]", 0.8)


def test_a_rule_that_aligned_validation_would_mislead_is_kept_only_on_request():
    plan = helpers.plan(small(validation="biased", bias_ratios="1%", select="val/loss"))
    assert plan.cells[0].select == "val/loss"
    assert any("favours the shortcut" in note for note in plan.notes)


def test_another_model_does_not_inherit_options():
    sweep = small(train={"model": {"name": "resnet18", "small_stem": True}})
    (cell,) = resolve(sweep, "train.model.name=resnet20")
    assert cell.settings["train"]["model"] == {"name": "resnet20"}


def test_set_has_the_last_word():
    sweep = small(datasets={"name": "colored_digits", "bias_ratios": "1%"}, blocks=[{"train": {"epochs": 9}}])
    (cell,) = resolve(sweep, "train.epochs=2", "bias_ratios=[7%]", "train.model.widths=[5]", "train.lr=5e-4")
    assert (cell.epochs, cell.bias_ratio) == (2, 0.07)
    assert (cell.details["train.model.widths"], cell.details["train.lr"]) == ("[5]", 5e-4)


@pytest.mark.parametrize("text", ["train.lr", "train.lr=", "=1", "trian.lr=1", "train.lr=[1"])
def test_bad_assignments_are_named(text):
    with pytest.raises(InputError, match="--set"):
        resolve(small(), text)


def test_recipes():
    default, published = resolve(
        {"datasets": "colored_mnist", "methods": "vanilla", "bias_ratios": "1%"},
        "recipe=[default, published]",
    )
    assert (default.model, default.epochs, default.select, default.details["dataset.validation"]) == (
        "mlp",
        40,
        "val/acc_unbiased",
        "unbiased",
    )
    assert (published.epochs, published.select, published.validation) == (200, "last", "none")
    assert published.details["train.input_scale"] == 1 / 255


@pytest.mark.parametrize(
    ("validation", "cause"), [("none", "no validation split"), ("biased", "no conflicting")]
)
def test_selection_is_last_where_validation_cannot_judge(validation, cause):
    plan = helpers.plan(small(validation=validation, bias_ratios="1%"))
    assert plan.cells[0].select == "last"
    assert any(cause in note for note in plan.notes)


def test_a_ratio_that_the_data_cannot_reach_is_noted():
    assert "0.00% of the training samples really conflict" in helpers.plan(small(bias_ratios="0.1%")).notes[0]
    assert helpers.plan(small(bias_ratios="20%")).notes == []


@pytest.mark.parametrize("name", shipped_sweeps())
def test_shipped_sweeps_pass_a_dry_run(command, tmp_path, name):
    status, output, error = command("run", name, "--dry-run", "--out", tmp_path / "out")
    assert status == 0
    assert "vanilla" in output
    assert "0 already done" in error
    assert not (tmp_path / "out").exists()


def test_a_percentage_and_its_fraction_are_the_same_float():
    for hundredths in random.Random(0).sample(range(5000), 500):
        assert parse_ratio(f"{hundredths / 100}%") == parse_ratio(hundredths / 10_000) == hundredths / 10_000


def test_plain_yaml_reads_back_as_written():
    draw = random.Random(0)

    def value(depth):
        kind = draw.randrange(6 if depth else 4)
        if kind == 4:
            return [value(depth - 1) for _ in range(draw.randrange(4))]
        if kind == 5:
            return {f"key{number}": value(depth - 1) for number in range(draw.randrange(4))}
        return [draw.randint(-99, 99), draw.random() * 10 ** draw.randint(-9, 9), "5 %", None][kind]

    for _ in range(200):
        written = value(4)
        assert yaml_text.parse(yaml.safe_dump(written), "text") == written


def test_any_value_in_any_place_is_accepted_or_explained():
    draw = random.Random(0)
    places = [
        "name",
        "datasets",
        "methods",
        "seeds",
        "bias_ratios",
        "recipe",
        "validation",
        "blocks",
        "select",
    ]
    places += ["keep", "train", "train.model", "train.model.name", "train.model.widths", "train.schedule"]
    places += ["train.betas", "train.augment", "early_stopping", "metrics.every", "resources.gpus_per_worker"]
    places += ["datasets.recipe", "datasets.bias_ratios", "methods.name", "train.optimizer", "blocks.name"]
    values = [
        "null",
        "0",
        "-1",
        "1e999",
        "true",
        "x",
        "[]",
        "{}",
        "[[]]",
        "[{}]",
        "[null]",
        "{1: 2}",
        "[[1], 2]",
    ]
    values += [
        "{name: []}",
        "{name: {}}",
        "{name: null}",
        "[a, [b]]",
        "!!set {a}",
        "!!binary AA==",
        "{null: 1}",
    ]
    pairs = [[f"{place}={value}"] for place in places for value in values]
    explained = 0
    for assignments in pairs + [draw.choice(pairs) + draw.choice(pairs) for _ in range(300)]:
        try:
            assert resolve(small(), *assignments), assignments
        except InputError:
            explained += 1
    assert explained > len(pairs)
