"""Every kind of object that the tests touch, in one place."""

# ruff: noqa: F401, F403
from fournos.api import JOBS
from fournos.backends.tekton.manifests import PIPELINE_RUNS, PIPELINES
from hearth.api import CLUSTERS
from hearth.kube.resources import *
from hearth.kueue import CLUSTER_QUEUES, COHORTS, FLAVORS, LOCAL_QUEUES, PRIORITY_CLASSES, WORKLOADS
