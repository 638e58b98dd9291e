"""What the Placement and accelerator APIs share: their config, and knowing and judging callers."""
