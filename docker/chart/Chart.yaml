apiVersion: v2
name: greenlane
description: CI for GPU projects, driven from pull-request comments
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"  # A job's container is a native sidecar.
