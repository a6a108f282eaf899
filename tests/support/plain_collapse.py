"""Neural Collapse straight from the manual's formulas, in NumPy."""

import numpy as np


def _means(features, labels):
    classes = np.unique(labels)
    return classes, np.stack([features[labels == k].mean(0) for k in classes])


def nc1(features, labels, among=slice(None)):
    features = features.astype(float)
    classes, means = _means(features, labels)
    centred, residuals = means - means.mean(0), (features - means[np.searchsorted(classes, labels)])[among]
    within, between = residuals.T @ residuals / len(residuals), centred.T @ centred / len(classes)
    return np.trace(within @ np.linalg.pinv(between, rcond=1e-12, hermitian=True)) / len(classes)


def nc2(features, labels):
    values = np.linalg.svd(_means(features.astype(float), labels)[1], compute_uv=False)
    return (
        values[0] / values[-1] - 1
        if len(values) == len(set(labels)) and values[-1] > 1e-10 * values[0]
        else np.nan
    )


def nc2_etf_means(features, labels):
    classes, means = _means(features.astype(float), labels)
    centred, count = means - means.mean(0), len(classes)
    gram = centred @ centred.T
    return np.linalg.norm(gram / np.linalg.norm(gram) - (np.eye(count) - 1 / count) / np.sqrt(count - 1))


def nc3(features, labels, weight):
    _, means = _means(features.astype(float), labels)
    centred = means - means.mean(0)
    return np.linalg.norm(weight / np.linalg.norm(weight) - centred / np.linalg.norm(centred))


def nc4(features, labels, weight, among=slice(None)):
    features = features.astype(float)
    classes, means = _means(features, labels)
    nearest = classes[np.linalg.norm(features[:, None] - means, axis=2).argmin(1)]
    return ((features @ weight.T).argmax(1) != nearest)[among].mean()


def of_trial(results, key, weight, layers):
    """The test split's NC, that of aligned and conflicting samples and of each layer, from `features`."""
    weight, wanted = np.asarray(weight, float), {}
    for split in ("train", "test"):
        got = results.features(key, split)
        samples = (got.features, got.labels)
        for kind, among in {"aligned": ~got.conflicting, "conflicting": got.conflicting}.items():
            wanted[f"{split}/nc1_{kind}"] = nc1(*samples, among)
            wanted[f"{split}/nc4_{kind}"] = nc4(*samples, weight, among)
    wanted |= {"test/nc3": nc3(*samples, weight), "test/nc4": nc4(*samples, weight)}
    for layer in (None, *range(1, layers + 1)):
        got, suffix = results.features(key, layer=layer), f"_layer{layer}" if layer else ""
        wanted[f"test/nc1_bias{suffix}"] = nc1(got.features, got.groups)
        for score in (nc1, nc2, nc2_etf_means):
            wanted[f"test/{score.__name__}{suffix}"] = score(got.features, got.labels)
    return wanted
