"""The estimators and functions that users call."""

import sys

# Released pickles name `Pool` and CatBoost's small classes in these two modules. The package itself has them all.
sys.modules["zarrboost.api.aliases"] = sys.modules["zarrboost.api.catboost_pool"] = sys.modules["zarrboost"]
