"""Small invented data of each kind that is no image file, and a tiny text encoder."""

import numpy as np
import pandas as pd

WORDS = ["good", "bad", "not", "very", "film", "book", "was", "the", "a", "is"]


def arrays(count=300, width=12, seed=0):
    """Vectors in which the class and a louder attribute can both be read."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    groups = labels ^ (random.random(count) < 0.2)
    inputs = random.normal(size=(count, width)) + 5
    inputs[:, 0] += 2 * labels
    inputs[:, 1] += 4 * groups
    return {"inputs": inputs, "labels": labels, "groups": groups}


def npz(path, **changes):
    """Save `arrays` with these changes, where `None` leaves one out, and return its entry."""
    np.savez(path, **{name: array for name, array in (arrays() | changes).items() if array is not None})
    return {"name": "arrays", "path": str(path)}


def loans(count=300, seed=0):
    random = np.random.default_rng(seed)
    repaid = np.arange(count) % 2
    return pd.DataFrame(
        {
            "income": (30_000 + 15_000 * repaid + 9_000 * random.normal(size=count)).round(2),
            "town": random.choice(["Leeds", "York", "Hull"], count),
            "sex": np.where(repaid ^ (random.random(count) < 0.3), "m", "f"),
            "age": 25 + 25 * (repaid ^ (random.random(count) < 0.3)) + random.integers(10, size=count),
            "repaid": repaid,
            "part": np.array(["train"] * 6 + ["val"] * 2 + ["test"] * 2)[np.arange(count) % 10],
        }
    )


def table(path, frame=None, **options):
    (loans() if frame is None else frame).to_csv(path, index=False)
    usual = {"features": ["income", "town"], "label": "repaid", "attribute": "sex", "split": "part"}
    entry = {"name": "csv", "path": str(path)} | usual | options
    return {name: value for name, value in entry.items() if value is not None}


def pairs(count=120, seed=0):
    random = np.random.default_rng(seed)
    labels, negated = np.arange(count) % 2, np.arange(count) // 2 % 2

    def sentence():
        return " ".join(random.choice(WORDS[3:], random.integers(4, 12)))

    hypotheses = [
        f"{'not ' * no}{WORDS[label]} {sentence()}" for label, no in zip(labels, negated, strict=True)
    ]
    premises = [sentence() for _ in labels]
    return pd.DataFrame({"premise": premises, "hypothesis": hypotheses, "label": labels, "negation": negated})


def texts(path, frame=None, **options):
    (pairs() if frame is None else frame).to_csv(path, index=False)
    usual = {"text": ["premise", "hypothesis"], "label": "label", "attribute": "negation"}
    return {"name": "csv", "path": str(path)} | usual | options


def tiny_bert(folder, seed=0):
    """Save a BERT with random weights, and return its entry."""
    import torch
    import transformers

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    transformers.BertTokenizer({word: number for number, word in enumerate(vocabulary)}).save_pretrained(
        folder
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=32, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        transformers.BertForMaskedLM(config).save_pretrained(folder)
    return {"name": "transformer", "id": str(folder)}
