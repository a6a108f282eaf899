from ncray.store.history import selected_epoch, stop_epoch


def history(losses, early=0):
    return [
        {"epoch": epoch, "last_phase": epoch > early, "metrics": {"val/loss": loss, "val/acc": loss}}
        for epoch, loss in enumerate(losses, 1)
    ]


def test_patience_counts_epochs_without_a_strictly_better_value():
    assert stop_epoch(history([3, 2, 2, 5, 1]), "val/loss", 2) == 4
    assert stop_epoch(history([3, 2, 2, 5, 1]), "val/loss", 3) is None
    assert stop_epoch(history([3, 2, 2, 5, 1]), "val/acc", 2) == 3


def test_selection_rules():
    epochs = history([3, 1, 1, 5, 2])
    rules = ("val/loss", "val/acc", "last", "early_stop", "val/acc_aligned")
    assert [selected_epoch(epochs, rule, stopped_at=3) for rule in rules] == [2, 4, 5, 3, None]
    assert selected_epoch(epochs, "early_stop", stopped_at=None) == 5


def test_patience_and_selection_start_in_the_last_phase():
    epochs = history([0, 1, 2, 9, 8, 8.5], early=3)
    assert (stop_epoch(epochs, "val/loss", 1), selected_epoch(epochs, "val/loss", None)) == (6, 5)
