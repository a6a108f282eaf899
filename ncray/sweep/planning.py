"""Making the plan: each grid point becomes a cell, with what depends on the data and each trial's key."""

import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ncray.analysis.layout import check_order
from ncray.config.trial import Settings
from ncray.core.errors import InputError, unknown
from ncray.core.options import ComponentConfig
from ncray.core.versions import versions
from ncray.methods import METHODS, RECONSTRUCTIONS
from ncray.models import MODELS
from ncray.plugin import Phase
from ncray.plugin.options import bias_labels_of
from ncray.scoring.names import GUESSED
from ncray.store import upgrade
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial, flatten
from ncray.store.trial_folder import TrialFolder
from ncray.sweep import ablations, checks, display_names, guessers, keys, method_defaults
from ncray.sweep.checks import recipe_notes, with_usable_rules
from ncray.sweep.class_weights import takes_class_weights, without_class_weights
from ncray.sweep.data_notes import data_caveats
from ncray.sweep.fingerprints import InputCache, Weights, halves_fingerprint
from ncray.sweep.points import GridPoint
from ncray.sweep.search.candidates import Searches
from ncray.sweep.sweep_file import Sweep
from ncray.training.plugins.measures import ChosenMeasure


def make_plan(
    sweep: Sweep,
    points: Sequence[GridPoint],
    folder: OutputFolder,
    inputs: InputCache,
    conclude: bool = False,
) -> Plan:
    """Make a sweep's plan from its grid points.

    A search that has ended gets its winner. With `conclude`, it does so even if candidates crashed.
    """
    earlier, searches = folder.saved_plan(), Searches(inputs, folder, conclude)
    cells = make_cells(points, inputs, searches, folder)
    inputs.notes += display_names.check(sweep, points, cells, inputs, folder)
    plan = Plan(
        id=earlier.id if earlier else uuid.uuid4().hex,
        name=sweep.name,
        names=sweep.names,
        order=sweep.order,
        cells=cells,
        searches=searches.planned,
        notes=list(dict.fromkeys(inputs.notes)),
        versions=versions(),
        measures=earlier.measures if earlier else {},
        measured_afterwards=earlier.measured_afterwards if earlier else {},
    )
    _add_measures(plan, points)
    check_order(plan, "order", methods=METHODS.components)
    return plan


def _add_measures(plan: Plan, points: Sequence[GridPoint]) -> None:
    """Note the versions of the sweep's measures, and give each cell their plug-ins."""
    entries: dict[str, ComponentConfig] = {}
    for entry in (entry for point in points for entry in point.settings.metrics.measures or ()):
        if entries.setdefault(entry["name"], entry) != entry:
            raise InputError(
                f"metrics.measures: {entry['name']} has two sets of options, which one column cannot show. "
                "Keep one, or have the measure return a number for each."
            )
    plan.use_measures({name: ChosenMeasure(entry).known for name, entry in entries.items()})
    for cell in plan.cells:
        of_cell = (plan.measures[entry["name"]] for entry in cell.settings["metrics"].get("measures", ()))
        cell.measure_plugins = sorted({place for known in of_cell for place in known.plugins})


@dataclass(frozen=True)
class Work:
    """What is left to run of a plan."""

    todo: list[Trial]  # Includes trials that wait for a search's winner.
    done: int
    stale: int  # How many of `todo` had finished before, with other code or other data.
    candidates: list[Trial]  # The search candidates that are still to run.


def remaining_work(plan: Plan, folder: OutputFolder, flawed: Collection[str] = ()) -> Work:
    """Compare the plan with the folder's results. Trials whose keys are in `flawed` count as unfinished."""
    results = {key: folder.trial(key).result() for key in folder.started_keys() - set(flawed)}
    finished = {key for key, result in results.items() if result and result.status == "done"}
    diverged = {key for key, result in results.items() if result and result.diverged}
    trials = [trial for trial in plan.trials() if not trial.cell.skipped]
    todo = [trial for trial in trials if trial.key not in finished]
    finished_settings = set(map(keys.settings_part, finished))
    stale = sum(keys.settings_part(trial.key) in finished_settings for trial in todo)
    open_searches = (search for search in plan.searches if not search.ended)
    candidates = [
        trial
        for search in open_searches
        for trial in search.trials()
        if not (trial.key in finished or trial.key in diverged or trial.cell.skipped)
    ]
    return Work(todo, len(trials) - len(todo), stale, candidates)


def make_cells(
    points: Sequence[GridPoint], inputs: InputCache, searches: Searches, folder: OutputFolder
) -> list[Cell]:
    """Make a cell for each distinct grid point. Trials whose data is missing get an empty key."""
    cells: dict[str, Cell] = {}
    variants: list[Cell] = []
    cell_at = partial(_cell, folder)
    for point in points:
        cell = searches.final_cell(point, point.tuning, cell_at) if point.tuning else cell_at(point, inputs)
        if tuned := point.subgrid.stated.get("tuned"):
            cell = _marked_as_tuned(cell, tuned)
        if point.note:
            inputs.notes.append(f"{cell.dataset}: {point.note}")
        if point.subgrid.search and not point.tuning:
            inputs.notes.append(f"{cell.method} has no setting to search, so it runs untuned.")
        variants += ablations.variant_cells(cell, point, partial(cell_at, inputs=inputs), inputs.notes)
        _join(cells.setdefault(keys.digest(cell.flat_identity), cell), cell, inputs.notes)
    for cell in variants:
        alike = (each for each in cells.values() if each.identity == cell.identity and not each.undecided)
        if not cell.undecided and (twin := next(alike, None)):  # It may be another search's winner.
            _join(twin, cell.model_copy(update={"drawn": twin.drawn}), inputs.notes)
        else:
            name = cell.first_key if cell.undecided else keys.digest(cell.flat_identity)
            _join(cells.setdefault(name, cell), cell, inputs.notes)
    _refuse_shared_keys(cells.values())
    checks.check_operating_point(list(cells.values()))
    return list(cells.values())


def _refuse_shared_keys(cells: Iterable[Cell]) -> None:
    owners: dict[str, Cell] = {}
    for cell in cells:
        for key in filter(None, cell.trials.values()):
            if owners.setdefault(key, cell) is cell:
                continue
            first, own = owners[key].identity, cell.identity
            if first["train"]["precision"] != own["train"]["precision"]:
                raise InputError(
                    "this folder has trials of an earlier release, which would count as both "
                    "`precision: auto` and `float32`. To compare the two, choose another --out."
                )
            if keys.digest(first) != keys.digest(own):
                raise InputError(
                    "two entries hold the same data or weights, and differ only in a path or in how it is "
                    "read. Keep one."
                )


def _cell(
    folder: OutputFolder, point: GridPoint, inputs: InputCache, seeds: Sequence[int] = (), search: Any = None
) -> Cell:
    """Make one grid point's cell, check it against the data, and add its notes to `inputs`."""
    dataset, facts, data = inputs.data(point.settings)
    fingerprint = data.fingerprint if data else None
    settings = with_usable_rules(point, facts, inputs.notes)
    if point.settings.select == GUESSED != settings.select:  # The guesser may have served that rule alone.
        settings = guessers.settled(settings, is_wanted=guessers.is_asked_for(point.subgrid.stated))
    if data:
        settings = method_defaults.suited_to(data, settings, inputs.notes)
    method, options = METHODS[settings.method["name"]], METHODS.options(settings.method)
    if settings.train.class_weights != "none" and not takes_class_weights(method):
        inputs.notes.append(f"{method.name} trains without class weights, because its loss takes none.")
        settings = without_class_weights(settings)
    identity = keys.identity(settings)
    width = data.spec.size if data and data.spec.kind != "image" else 0
    weights = inputs.weights(identity, width)
    phases = _checked_phases(method.name, method.phases(options, settings.train.epochs))
    seeds = seeds or point.subgrid.seeds
    bias_labels = bias_labels_of(method, options)
    # A plug-in's model has no `pretrained` option, but the files that it reads are known.
    model = settings.train.model
    encoder = MODELS[model["name"]]
    is_pretrained = encoder.is_pretrained(model) or bool(encoder.plugins and weights.fingerprint)
    of_data = [*data_caveats(settings.bias_ratio, data), *inputs.model_caveats(model, data)] if data else []
    halves = halves_fingerprint(method, options, data, is_candidate=bool(search))
    cell = Cell(
        settings=settings.model_dump(mode="json"),
        identity=identity,
        trials=_keys(identity, seeds, fingerprint + halves, weights, search, folder)
        if fingerprint
        else dict.fromkeys(seeds, ""),
        fingerprint=fingerprint,
        weights=weights.fingerprint,
        recipe=point.subgrid.recipe_name,
        tables=[point.subgrid.table],
        epochs=sum(phase.epochs for phase in phases),
        headline=dataset.usual_score,
        validation=facts.validation,
        ratio_means=None if settings.bias_ratio is None else dataset.ratio_means,
        bias_labels=list(bias_labels),
        guessers=_guesser_keys(settings, seeds, fingerprint, inputs, width, folder),
        stand_in=bool(bias_labels) and facts.bias_labels == "stand-in",
        is_reconstruction=issubclass(method, RECONSTRUCTIONS),
        plugins=keys.plugins(identity),
        plugin_kinds=keys.plugin_kinds(identity),
        skipped=method.skip_reason(options, facts)
        or checks.unsuited(settings)
        or guessers.skip_reason(settings, is_pretrained),
        caveats=[*of_data, *method_defaults.caveats(settings)],
        class_names=list(data.class_names) if data else [],
        group_names=list(data.group_names) if data else [],
        attributes=list(data.factors) if data else [],
        input_width=width,
        samples={name: len(split) for name, split in data.splits.items()} if data else {},
        is_positive_unknown=data is not None and not data.is_positive_known,
        relabelled_group=dataset.relabelled_group(),
        private=dataset.private,
        unstated={
            f"method.{name}": value
            for name, value in options
            if name not in settings.method and type(value) in (int, float)
        },
        **checks.scoring_fields(point.subgrid.stated),
    )
    if data:
        checks.check_scores(cell, data, point.subgrid.search)
        if lack := checks.cutoff_lack(data):
            inputs.notes.append(f"{cell.dataset} has {lack}, so it gets no operating point.")
    inputs.notes += recipe_notes(settings, point.subgrid.recipe, dataset, facts)
    inputs.notes += guessers.notes_on(settings, point.subgrid.stated)
    if cell.skipped:
        inputs.notes.append(f"{cell.method} is skipped on {cell.dataset}: {cell.skipped}.")
    elif cell.stand_in:
        inputs.notes.append(f"{cell.method} trains on stand-in bias labels on {cell.dataset}.")
    if data and not cell.skipped:
        try:
            if note := method.plan_note(options, data):
                inputs.notes.append(f"{cell.label}: {note}.")
        except InputError as error:
            raise InputError(f"{cell.label}: {error}") from None
    return cell


def _keys(
    identity: dict[str, Any],
    seeds: Sequence[int],
    data: str,
    weights: Weights,
    search: Any,
    folder: OutputFolder,
) -> dict[int, str]:
    """Each seed's key. A trial that is stored under a key without `weights.noticed` may keep that key."""
    by_seed = _keys_in(folder.trial, identity, seeds, data + weights.fingerprint, search)
    if weights.noticed:
        for seed, key in _keys_in(folder.trial, identity, seeds, data + weights.declared, search).items():
            if upgrade.keeps_its_key(folder.trial(key).history(), (file for file, _ in weights.noticed)):
                by_seed[seed] = key
    return by_seed


def _guesser_keys(
    settings: Settings,
    seeds: Sequence[int],
    data: str | None,
    inputs: InputCache,
    width: int,
    folder: OutputFolder,
) -> dict[int, str]:
    if not (settings.guesser and data):
        return {}
    identity = keys.guesser_identity(settings)
    return _keys_in(folder.guesser, identity, seeds, data + inputs.weights(identity, width).fingerprint)


def _keys_in(
    stored: Callable[[str], TrialFolder],
    identity: dict[str, Any],
    seeds: Sequence[int],
    fingerprint: str,
    search: Any = None,
) -> dict[int, str]:
    """Each seed's key. Format 1 stored float32 trials under the key of `auto`, and they keep it."""
    by_seed = keys.trial_keys(identity, seeds, fingerprint, search)
    if identity["train"]["precision"] == "float32":
        auto = identity | {"train": identity["train"] | {"precision": "auto"}}
        for seed, key in keys.trial_keys(auto, seeds, fingerprint, search).items():
            if (then := stored(key).settings()) and then["train"]["precision"] == "float32":
                by_seed[seed] = key
    return by_seed


def _checked_phases(method: str, phases: list[Phase]) -> list[Phase]:
    if not (phases and phases[-1].has_model and phases[-1].epochs >= 1):
        raise InputError(f"method {method}: its last phase needs a model, and at least one epoch")
    return phases


def _marked_as_tuned(cell: Cell, tuned: Any) -> Cell:
    """Apply the `tuned:` key of `best.yaml`, which keeps winners with different values in one column."""
    values = flatten(cell.identity)
    if not isinstance(tuned, dict) or cell.searched:
        raise InputError("tuned: expected {setting: description}, as in best.yaml, and no search")
    for name in tuned:
        if not any(f"{known}.".startswith(f"{name}.") for known in values) or "." not in str(name):
            raise InputError(f"tuned: {unknown('setting', name, values)}")
    searched = {name: str(text) for name, text in tuned.items()}
    return cell.model_copy(update={"searched": searched, "drawn": {name: values.get(name) for name in tuned}})


def _join(first: Cell, again: Cell, notes: list[str]) -> None:
    """Merge a cell that several blocks contain. It is trained once, on all the seeds that they ask for."""
    name = first.label
    if first.select != again.select:
        raise InputError(f"two blocks select {name} by {first.select} and by {again.select}. Keep one rule.")
    if (first.drawn, first.undecided) != (again.drawn, again.undecided) or first.identity != again.identity:
        raise InputError(f"two blocks search {name} in different ways. Keep one.")
    if first.settings.get("guesser") != again.settings.get("guesser"):
        raise InputError(
            f"{name} is one set of trials, so it cannot be measured with two bias guessers. Keep one."
        )
    first.guessers = first.guessers | again.guessers
    audits = [cell.settings["dataset"].get("audit") for cell in (first, again)]
    if all(audits) and audits[0] != audits[1]:
        raise InputError(f"two entries audit {name} in different ways. List all the attributes in one.")
    if audits[1]:
        first.settings["dataset"]["audit"] = audits[1]
    for section in ("resources", "metrics", "keep"):
        if first.settings[section] != again.settings[section]:
            notes.append(f"Trials that differ in {section} alone are one trial, run as first listed.")
    first.trials = first.trials | again.trials
    first.tables = list(dict.fromkeys(first.tables + again.tables))
    first.add_ablations(again.ablations)
