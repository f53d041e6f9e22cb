"""Workers on a Ray cluster.

They speak the protocol of `processes`, and Ray decides where they run. `session` finds the
cluster, `actor` carries requests to one worker, and `stage` lends workers to pipelines.
"""
