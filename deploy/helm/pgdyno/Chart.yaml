apiVersion: v2
name: pgdyno
description: A sharded pgdyno bench as an Indexed Job, and pgdyno proxy as a sidecar.
version: 0.1.0
appVersion: 0.1.0
