"""Two general ways to solve DLWL's linear program, to check and time `assign_labels` against."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def highs_problem(scores, clusters, counts):
    """Eqs. 1-3, relaxed, as arguments for `linprog`. The variables are Y, row by row."""
    proposals, labels = scores.shape
    member = sparse.csr_array(np.unique(clusters)[:, None] == clusters, dtype=float)
    tagged = sparse.eye(labels - 1, labels)
    one_label = sparse.kron(sparse.eye(proposals), np.ones((1, labels)))
    per_class = sparse.kron(np.ones((1, proposals)), tagged)
    return {
        "c": -scores.ravel(),
        "A_eq": sparse.vstack([one_label, per_class]).tocsc(),
        "b_eq": np.concatenate([np.ones(proposals), counts]),
        "A_ub": sparse.kron(member, tagged).tocsc(),
        "b_ub": np.ones(member.shape[0] * (labels - 1)),
        "bounds": (0, 1),
        "method": "highs",
    }


def highs_optimum(problem):
    """The best objective, or None if the constraints cannot be met."""
    result = linprog(**problem)
    return -result.fun if result.status == 0 else None


def admm(scores, clusters, counts, rho=0.25, tolerance=1e-2, most_steps=1000):
    """The relaxation by consensus ADMM, as Section 3.4 outlines. Returns Y, (P, C+1).

    One copy of Y is projected on each family of constraints, each of which separates: by proposal,
    by class, and by class and cluster. It stops when the copies agree to within `tolerance`.
    """
    order = clusters.argsort()
    scores = np.ascontiguousarray(scores[order].T)
    _, starts, sizes = np.unique(clusters[order], return_index=True, return_counts=True)
    y = np.zeros_like(scores)
    y[-1] = 1
    duals = np.zeros((3, *y.shape))
    for _ in range(most_steps):
        copies = y - duals
        copies[0] = _on_simplex(copies[0].T, 1).T
        copies[1, :-1] = _on_simplex(copies[1, :-1], counts[:, None])
        excess = np.maximum(np.add.reduceat(copies[2, :-1], starts, axis=1) - 1, 0)
        copies[2, :-1] -= np.repeat(excess / sizes, sizes, axis=1)
        previous, y = y, (copies + duals).mean(0) + scores / (3 * rho)
        duals += copies - y
        if max(np.abs(copies - y).max(), np.abs(y - previous).max()) < tolerance:
            break
    return y.T[order.argsort()]


def _on_simplex(rows, total):
    """Project each row on the non-negative vectors that sum to `total`."""
    sums = np.sort(rows, axis=1)[:, ::-1].cumsum(axis=1)
    shift = ((sums - total) / np.arange(1, rows.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.maximum(rows - shift, 0)


def round_labels(y, clusters, counts):
    """Round a fractional Y to labels that meet the constraints, largest entries first."""
    background = len(counts)
    labels, left, used = np.full(len(y), background), counts.copy(), set()
    for flat in np.argsort(-y[:, :-1], axis=None):
        proposal, category = divmod(int(flat), background)
        pair = (category, clusters[proposal])
        if left[category] and labels[proposal] == background and pair not in used:
            labels[proposal] = category
            left[category] -= 1
            used.add(pair)
            if not left.any():
                break
    return labels
