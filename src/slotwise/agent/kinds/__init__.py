"""The kinds of device. Each finds its own, prepares their units, and cleans them."""
