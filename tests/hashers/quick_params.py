"""Small settings that keep the slower methods quick in the contract suite."""

QUICK_PARAMS = {
    "usplh": {"decay": 0.125},
    "klsh": {"n_anchors": 40},
    "spherical": {"n_rounds": 5},
    "agh": {"n_anchors": 40},
    "ch": {"n_anchors": 40},
    "ksh": {"n_anchors": 40, "n_steps": 2},
    "sdh": {"n_anchors": 40},
    "bssc": {"n_pairs": 1000},
    "rbm": {"n_steps": 5, "n_hidden_layers": 1, "n_hidden_units": 32},
    "llh": {"n_anchors": 40, "n_neighbors": 8, "n_nearest_anchors": 4, "n_rounds": 2},
}
