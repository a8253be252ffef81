"""Measurements. Run them from the root of the checkout."""
