"""The enumerations and base classes that CatBoost's scripts import."""

from enum import Enum


class MultiTargetCustomObjective:
    """Your own loss of several labels may derive from this. Any object with `calc_ders_multi` will do."""


class MultiTargetCustomMetric:
    """Your own metric of several labels may derive from this. Any object with a metric's three methods will do."""


class EFstrType(Enum):
    """`get_feature_importance` takes one of these as its `type`, or its name."""

    PredictionValuesChange = 0
    LossFunctionChange = 1
    FeatureImportance = 2
    Interaction = 3
    ShapValues = 4
    PredictionDiff = 5


class EFeaturesSelectionAlgorithm(Enum):
    """`select_features` takes one of these as its `algorithm`, or its name."""

    RecursiveByPredictionValuesChange = "RecursiveByPredictionValuesChange"
    RecursiveByLossFunctionChange = "RecursiveByLossFunctionChange"
    RecursiveByShapValues = "RecursiveByShapValues"


class EShapCalcType(Enum):
    """A `shap_calc_type` is one of these, or its name."""

    Regular = "Regular"
    Approximate = "Approximate"
    Exact = "Exact"
