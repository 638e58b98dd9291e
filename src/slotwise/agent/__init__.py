"""What runs on each host: it reads the machine, applies the operator's config, and reports."""
