apiVersion: v2
name: invalidator
description: Deletes cache keys when the MySQL or PostgreSQL rows, or MongoDB documents, behind them change
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
