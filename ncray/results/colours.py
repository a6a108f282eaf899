"""One colour for each method, in the figures and in MLflow."""

from itertools import cycle

from ncray.results.plan import Plan

# These are Okabe and Ito's colours for colour-blind readers, without yellow, and then some of Paul Tol's.
COLOURS = (
    *("#222222", "#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#888888", "#44AA99", "#AA4499", "#661100"),
)


def method_colours(plan: Plan) -> dict[str, str]:
    return dict(zip(dict.fromkeys(cell.method for cell in plan.cells), cycle(COLOURS)))
