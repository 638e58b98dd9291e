"""Gives a container's units to its runtime, through a CDI spec for each replica or Kubernetes request.

A spec's hooks and mounts run and open things as root. So they are built here, from the host's own files,
and never come from a report or from the server.
"""
