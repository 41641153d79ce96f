"""CatBoost's other names, keywords and classes, which let its scripts run after changing the import."""
