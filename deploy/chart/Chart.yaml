apiVersion: v2
name: slotwise
description: A DRA driver and topology exporter for GPUs, vGPUs, MIG slices, FPGAs and SR-IOV NICs
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
