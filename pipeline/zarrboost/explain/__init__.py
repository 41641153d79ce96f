"""What a model relies on: importances, SHAP values and drift."""
