"""The topology exporter: what is available on each NUMA node, as a NodeResourceTopology object."""
