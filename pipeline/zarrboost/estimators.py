"""The package that the first release's pickles name first, so that it can supply the other modules that are gone."""

from zarrboost.api.estimators import ZarrBoostClassifier, ZarrBoostRanker, ZarrBoostRegressor
from zarrboost.legacy.pickles import supply_modules

__path__: list[str] = []  # which makes this a package

supply_modules(classifier=ZarrBoostClassifier, ranker=ZarrBoostRanker, regressor=ZarrBoostRegressor)
