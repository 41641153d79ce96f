"""Blocks never change, so fits can share them, and the loop takes any grower."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import Watcher, estimator, fitted, raw, table
from zarrboost.kernels.arguments import NODE
from zarrboost.train import caching
from zarrboost.train.growers.node_by_node import NodeGrower
from zarrboost.train.setup import loading

FRAME = table(categories=True)


def test_a_fit_within_a_fit_shares_its_blocks(monkeypatch):
    def first_block(self, *arguments):
        return blocks[0] if blocks else blocks.append(make_block(self, *arguments)) or blocks[0]

    class Inner:
        def after_iteration(self, info):
            if info.iteration == 3:
                inner.append(fitted("MAE", FRAME, random_seed=5, iterations=12))

    expected = [raw(fitted("RMSE", FRAME), FRAME), raw(fitted("MAE", FRAME, random_seed=5, iterations=12), FRAME)]
    blocks, inner, make_block = [], [], loading.Loader._block
    monkeypatch.setattr(loading.Loader, "_block", first_block)
    outer = estimator().fit(FRAME, "y", sample_weight="w", callbacks=[Inner()])
    assert_array_equal([raw(outer, FRAME), raw(inner[0], FRAME)], expected)
    for name in "bins", "hashes", "label", "weight", "baseline", "group_starts":
        with pytest.raises(ValueError, match="read-only"):
            getattr(blocks[0], name)[...] = 0


class LadderGrower(NodeGrower):
    """Only the right side of each split is split again."""

    def finish(self):
        grown = super().finish()
        table = grown.table.copy()
        table[:, NODE] = 2 * np.arange(len(table))
        return replace(grown, packed_table=table.tobytes())


@pytest.mark.parametrize("loss", ["MAE", "Logloss", "MultiClass"])
def test_another_grower_needs_nothing_else(loss, monkeypatch, tmp_path):
    def train(*callbacks):
        model = estimator(
            loss, grow_policy="Depthwise", depth=3, use_best_model=False, checkpoint_dir=tmp_path / "checkpoints"
        )
        return model.fit(frame, "y", eval_set=held_out, callbacks=callbacks)

    monkeypatch.setattr(caching, "NodeGrower", LadderGrower)
    frame, held_out = table(loss, categories=True), table(loss, seed=1, categories=True)
    train().save_model(tmp_path / "model.zbm")
    model = zb.load_model(tmp_path / "model.zbm")
    assert all(not tree.symmetric and tree.n_leaves == tree.depth + 1 for tree in model._model.trees)
    curve = model.eval_metrics(zb.Pool(held_out, "y"), loss)[loss]
    assert_allclose(curve, model.evals_result_["validation"][loss], rtol=1e-12)
    assert curve[-1] < curve[0]
    with pytest.raises(KeyboardInterrupt):
        train(Watcher(4))
    assert_array_equal(raw(train(watcher := Watcher()), frame), raw(model, frame))
    assert watcher.seen[0] == 4
