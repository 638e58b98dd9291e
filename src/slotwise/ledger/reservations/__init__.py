"""Reservations: how they are made and placed, how claims draw on them, and how they outlive failures."""
