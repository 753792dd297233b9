apiVersion: v2
name: fournos
description: Failover for GPU jobs on clusters that are shared through Kueue
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
