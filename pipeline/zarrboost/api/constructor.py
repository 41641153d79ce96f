"""The estimators' constructor, spelled out for editors. Do not edit: tests/generated.py writes it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import BaseEstimator

from zarrboost.api.catboost.keywords import suggesting
from zarrboost.param_rules import Columns, Objective, OwnMetric, Path, RowObjective


class Constructor(BaseEstimator):
    @suggesting
    def __init__(
        self,
        *,
        loss_function: str | Objective | RowObjective | None = None,
        preset: str | None = None,
        blend: Sequence[Mapping[str, Any]] | None = None,
        iterations: int | None = None,
        learning_rate: float | None = None,
        grow_policy: str | None = None,
        depth: int | None = None,
        max_leaves: int | None = None,
        min_data_in_leaf: int = 1,
        min_child_weight: float | None = None,
        min_split_gain: float = 0.0,
        split_significance: float | None = None,
        reg_alpha: float = 0.0,
        l2_leaf_reg: float | None = None,
        border_count: int | None = None,
        nan_mode: str | None = None,
        missing_splits: str = "auto",
        score_function: str | None = None,
        random_strength: float = 1.0,
        random_score_type: str = "NormalWithModelSizeDecrease",
        bootstrap_type: str | None = None,
        subsample: float | None = None,
        bagging_temperature: float | None = None,
        rsm: float | None = None,
        colsample_bytree: float = 1.0,
        leaf_estimation_iterations: int | None = None,
        leaf_estimation_method: str | None = None,
        boost_from_average: bool | None = None,
        model_shrink_rate: float | None = None,
        posterior_sampling: bool | None = None,
        class_names: Sequence[Any] | None = None,
        class_weights: Sequence[float] | Mapping[Any, float] | None = None,
        auto_class_weights: str | None = None,
        cat_features: Columns | None = None,
        ignored_features: Columns | None = None,
        one_hot_max_size: int = 2,
        category_splits: str = "auto",
        max_ctr_complexity: int | None = None,
        ctr_leaf_count_limit: int | None = None,
        model_size_reg: float = 0.5,
        numeric_combinations: int | None = None,
        numeric_keys: Sequence[str | int | Columns] | None = None,
        has_time: bool = False,
        monotone_constraints: str | Sequence[int] | Mapping[Any, int] | None = None,
        interaction_constraints: str | Sequence[Sequence[str | int]] | None = None,
        feature_weights: str | Sequence[float] | Mapping[Any, float] | None = None,
        eval_metric: str | OwnMetric | None = None,
        custom_metric: str | OwnMetric | Sequence[str | OwnMetric] | None = None,
        eval_fraction: float | None = None,
        early_stopping_rounds: int | None = None,
        use_best_model: bool | None = None,
        random_seed: int = 0,
        thread_count: int | None = None,
        task_type: str = "CPU",
        devices: int | str | Sequence[int] | None = None,
        gpu_ram_part: float = 0.95,
        memory_limit: int | str | None = None,
        work_dir: Path | None = None,
        rounds: str = "auto",
        checkpoint_dir: Path | None = None,
        checkpoint_every: int | None = None,
        checkpoint_seconds: float = 30.0,
        verbose: bool | int | None = None,
        n_estimators: int | None = None,
        num_boost_round: int | None = None,
        num_trees: int | None = None,
        max_depth: int | None = None,
        num_leaves: int | None = None,
        min_child_samples: int | None = None,
        eta: float | None = None,
        random_state: int | None = None,
        reg_lambda: float | None = None,
        objective: str | Objective | RowObjective | None = None,
        colsample_bylevel: float | None = None,
        max_bin: int | None = None,
        custom_loss: str | OwnMetric | Sequence[str | OwnMetric] | None = None,
        od_wait: int | None = None,
        scale_pos_weight: float | None = None,
        classes_count: int | None = None,
        od_type: str | None = None,
        boosting_type: str | None = None,
        allow_writing_files: bool | None = None,
        logging_level: str | None = None,
        silent: bool | None = None,
        metric_period: int | None = None,
        save_snapshot: bool | None = None,
        snapshot_file: Path | None = None,
        snapshot_interval: float | None = None,
        train_dir: Path | None = None,
    ) -> None:
        """Values are checked by `fit`, as scikit-learn expects. docs/parameters.md says more about each.

        Parameters
        ----------
        loss_function
            The loss to minimize, such as RMSE or Quantile:alpha=0.9. Default: by estimator and label.
        preset
            With auto, trials on the training rows choose the parameters that are left out.
        blend
            Further models to average with the first, each given as a dict of the parameters in which it differs.
            Default: none; chosen by the preset.
        iterations
            The number of trees. Default: 1000; on a large table, until the held-out loss stops falling.
        learning_rate
            The factor by which each tree's values are multiplied. Default: chosen from the rows and trees.
        grow_policy
            The trees' shape. One of "SymmetricTree", "Depthwise" or "Lossguide". Default: SymmetricTree; Lossguide on a
            large table.
        depth
            The levels of a tree. Default: 6; no limit if max_leaves is given.
        max_leaves
            The leaves of a Lossguide tree, up to 65,536. Default: 31; up to 255 on a large table.
        min_data_in_leaf
            The fewest rows on each side of a split. Not for symmetric trees. Default: 1.
        min_child_weight
            The least sum of Hessians on each side of a split. Not for symmetric trees. Default: 0.
        min_split_gain
            The least gain of a split. Not for symmetric trees. Default: 0.
        split_significance
            The standard deviations by which a split's gain must exceed that of pure noise, once a tree has 16 leaves.
            Not for symmetric trees. Default: 0; 14 on a large table.
        reg_alpha
            The L1 penalty on leaf values, in units of the mean row weight. Default: 0.
        l2_leaf_reg
            The L2 penalty on leaf values, in units of the mean row weight. Default: 3.
        border_count
            Borders per numeric feature. Default: 254.
        nan_mode
            Where missing numbers sort. One of "Min", "Max" or "Forbidden". Default: Min.
        missing_splits
            Whether each split chooses the side for missing numbers. One of "auto", "learned" or "fixed". Default: by
            shape.
        score_function
            How splits are scored. One of "Cosine", "L2", "NewtonCosine" or "NewtonL2". Default: by shape.
        random_strength
            The size of the noise on split scores. Default: 1.
        random_score_type
            The distribution of the noise on split scores. One of "NormalWithModelSizeDecrease" or "Gumbel". Default:
            NormalWithModelSizeDecrease.
        bootstrap_type
            How rows are sampled for each tree. One of "MVS", "Bayesian", "Bernoulli" or "No". Default: MVS. MultiClass
            and MultiRMSE get Bayesian below 10,000 rows, and with symmetric trees unless the table is tall.
        subsample
            The share of rows sampled for each tree. Default: 0.8 to 0.3 for MVS, by shape, or less if tall; 0.66 for
            Bernoulli.
        bagging_temperature
            The Bayesian bootstrap's spread. Default: 1.
        rsm
            The share of columns offered to each node, or to each level of a symmetric tree. Default: 1.
        colsample_bytree
            The share of columns offered to each tree. Default: 1.
        leaf_estimation_iterations
            Newton steps per tree. Default: by loss.
        leaf_estimation_method
            How leaf values are found. One of "Newton", "Gradient" or "Exact". Default: by loss.
        boost_from_average
            Start from the best constant, added to any baseline. Default: by loss.
        model_shrink_rate
            After each tree, all trees lose this share times the learning rate. Default: 0.
        posterior_sampling
            Keep noise on the splits and shrink the model, for estimates of uncertainty. Default: false.
        class_names
            The classes in their order, or the names of several labels. Default: the sorted labels.
        class_weights
            A weight per class: a list in the order of the classes, or a dict by class.
        auto_class_weights
            Weigh classes by their rarity. One of "Balanced", "SqrtBalanced" or "None".
        cat_features
            Columns that are categories although they hold numbers.
        ignored_features
            Features that the model must not use.
        one_hot_max_size
            Categories with at most this many levels get one-hot splits. Default: 2.
        category_splits
            Split categories by statistics of the label, or by sets of levels. One of "auto", "statistics" or "sets".
            Default: by shape.
        max_ctr_complexity
            The most features in a combination. 1 turns combinations off. Default: 4; 1 with sets, or 2 on a large
            table.
        ctr_leaf_count_limit
            The most keys in one table of category statistics. Default: about 2 million for a feature, and 260,000 for a
            combination.
        model_size_reg
            The penalty on a split that adds a large table to the model. Default: 0.5.
        numeric_combinations
            How many sums, differences, products and ratios of two numeric features may be added, up to 256. Default: 0.
        numeric_keys
            Numeric features, or pairs of them, whose bins also serve as the levels of a category.
        has_time
            The rows are in order of time: statistics and folds use only earlier ones. Default: false.
        monotone_constraints
            Features in which predictions may only rise (1) or fall (-1).
        interaction_constraints
            Lists of features that may interact. Each path from the root uses features of only one list.
        feature_weights
            Factors on the gains of a feature's splits. Below 1 it is used less, and with 0 never. Default: 1.
        eval_metric
            The metric that picks the best tree on the last eval set. Default: the loss.
        custom_metric
            More metrics to record after each tree.
        eval_fraction
            The share of the rows to hold out as the eval set. Default: none; up to 0.05 on a large table.
        early_stopping_rounds
            Stop after this many trees without a better score. Default: never; 40 on a large table.
        use_best_model
            Drop the trees after the best one. Default: on with an eval set.
        random_seed
            The seed of every random choice. Default: 0.
        thread_count
            Threads in this process. A cluster's workers use their own. Default: all cores.
        task_type
            The kind of processor. Both give one model. One of "CPU" or "GPU". Default: CPU.
        devices
            The GPU to use in this process. Default: 0.
        gpu_ram_part
            The share of a GPU's memory that may be in use. Default: 0.95.
        memory_limit
            The most memory per process, such as 1GB. Default: most of the free memory; on a cluster, the worker's
            limit.
        work_dir
            A local folder for what does not fit in memory. Default: the temporary folder.
        rounds
            How a round travels on a cluster: by direct calls or through the task graph. Both give one model. One of
            "auto", "graph" or "direct". Default: auto.
        checkpoint_dir
            A folder or URL for checkpoints. Running the same job again then resumes it.
        checkpoint_every
            Trees between checkpoints, in place of checkpoint_seconds.
        checkpoint_seconds
            Seconds between checkpoints. Default: 30.
        verbose
            0 for silence, or log a line every so many trees. Default: a bar, or in a log a line every 10 seconds.
        n_estimators
            CatBoost's other name for iterations.
        num_boost_round
            CatBoost's other name for iterations.
        num_trees
            CatBoost's other name for iterations.
        max_depth
            CatBoost's other name for depth.
        num_leaves
            Implies Lossguide without a grow_policy. CatBoost's other name for max_leaves.
        min_child_samples
            CatBoost's other name for min_data_in_leaf.
        eta
            CatBoost's other name for learning_rate.
        random_state
            CatBoost's other name for random_seed.
        reg_lambda
            CatBoost's other name for l2_leaf_reg.
        objective
            CatBoost's other name for loss_function.
        colsample_bylevel
            CatBoost's other name for rsm.
        max_bin
            CatBoost's other name for border_count.
        custom_loss
            CatBoost's other name for custom_metric.
        od_wait
            CatBoost's other name for early_stopping_rounds.
        scale_pos_weight
            The weight of the second of two classes, in place of class_weights.
        classes_count
            For class_names of 0 up to this number.
        od_type
            Only "Iter", which stops after 20 trees without a better score unless od_wait is given.
        boosting_type
            Only "Plain".
        allow_writing_files
            Has no effect, since no file is ever written unasked.
        logging_level
            "Silent" for verbose=0, or "Verbose", "Info" or "Debug" for progress.
        silent
            True for verbose=0.
        metric_period
            For verbose. Metrics are recorded after every tree.
        save_snapshot
            Keep checkpoints, in the folder snapshot_file within train_dir.
        snapshot_file
            "snapshot" unless given.
        snapshot_interval
            With save_snapshot, checkpoint_seconds.
        train_dir
            "zarrboost_info" unless given. Nothing but checkpoints is written there.
        """
        self.loss_function = loss_function
        self.preset = preset
        self.blend = blend
        self.iterations = iterations
        self.learning_rate = learning_rate
        self.grow_policy = grow_policy
        self.depth = depth
        self.max_leaves = max_leaves
        self.min_data_in_leaf = min_data_in_leaf
        self.min_child_weight = min_child_weight
        self.min_split_gain = min_split_gain
        self.split_significance = split_significance
        self.reg_alpha = reg_alpha
        self.l2_leaf_reg = l2_leaf_reg
        self.border_count = border_count
        self.nan_mode = nan_mode
        self.missing_splits = missing_splits
        self.score_function = score_function
        self.random_strength = random_strength
        self.random_score_type = random_score_type
        self.bootstrap_type = bootstrap_type
        self.subsample = subsample
        self.bagging_temperature = bagging_temperature
        self.rsm = rsm
        self.colsample_bytree = colsample_bytree
        self.leaf_estimation_iterations = leaf_estimation_iterations
        self.leaf_estimation_method = leaf_estimation_method
        self.boost_from_average = boost_from_average
        self.model_shrink_rate = model_shrink_rate
        self.posterior_sampling = posterior_sampling
        self.class_names = class_names
        self.class_weights = class_weights
        self.auto_class_weights = auto_class_weights
        self.cat_features = cat_features
        self.ignored_features = ignored_features
        self.one_hot_max_size = one_hot_max_size
        self.category_splits = category_splits
        self.max_ctr_complexity = max_ctr_complexity
        self.ctr_leaf_count_limit = ctr_leaf_count_limit
        self.model_size_reg = model_size_reg
        self.numeric_combinations = numeric_combinations
        self.numeric_keys = numeric_keys
        self.has_time = has_time
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.feature_weights = feature_weights
        self.eval_metric = eval_metric
        self.custom_metric = custom_metric
        self.eval_fraction = eval_fraction
        self.early_stopping_rounds = early_stopping_rounds
        self.use_best_model = use_best_model
        self.random_seed = random_seed
        self.thread_count = thread_count
        self.task_type = task_type
        self.devices = devices
        self.gpu_ram_part = gpu_ram_part
        self.memory_limit = memory_limit
        self.work_dir = work_dir
        self.rounds = rounds
        self.checkpoint_dir = checkpoint_dir
        self.checkpoint_every = checkpoint_every
        self.checkpoint_seconds = checkpoint_seconds
        self.verbose = verbose
        self.n_estimators = n_estimators
        self.num_boost_round = num_boost_round
        self.num_trees = num_trees
        self.max_depth = max_depth
        self.num_leaves = num_leaves
        self.min_child_samples = min_child_samples
        self.eta = eta
        self.random_state = random_state
        self.reg_lambda = reg_lambda
        self.objective = objective
        self.colsample_bylevel = colsample_bylevel
        self.max_bin = max_bin
        self.custom_loss = custom_loss
        self.od_wait = od_wait
        self.scale_pos_weight = scale_pos_weight
        self.classes_count = classes_count
        self.od_type = od_type
        self.boosting_type = boosting_type
        self.allow_writing_files = allow_writing_files
        self.logging_level = logging_level
        self.silent = silent
        self.metric_period = metric_period
        self.save_snapshot = save_snapshot
        self.snapshot_file = snapshot_file
        self.snapshot_interval = snapshot_interval
        self.train_dir = train_dir


# The class has the defaults too. They serve a subclass that sets only some, and a pickle that lacks a parameter.
for _parameter in inspect.signature(Constructor).parameters.values():
    setattr(Constructor, _parameter.name, _parameter.default)
