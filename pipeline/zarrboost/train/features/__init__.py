"""Generators of derived features, which change the columns that later trees may split."""
