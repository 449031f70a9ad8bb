# Step 1 of adding the extender to your own kube-scheduler (docs/install.md): the chart without its second scheduler.
scheduler:
  enabled: false
settings:
  schedulerName: default-scheduler
