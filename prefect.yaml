# The nightly run and the provider watcher, for a team that has a Prefect server:
#
#   prefect work-pool create backslide --type process
#   prefect deploy --all
#   prefect worker start --pool backslide
#
# Keys and BACKSLIDE_NOTIFY_URL go in the worker's environment: Prefect stores parameters in clear.
# With no `pull` steps the worker runs the code in this folder. If you add some that clone it, set
# BACKSLIDE_STORE on the worker to a folder that lasts.
deployments:
- name: support-nightly
  entrypoint: backslide.flows.deployed.nightly
  parameters:
    suite: data/demo/shop/suite.py
    store: null
    budget: 10.0
    max_calls: 10000
    notify: []
  schedules:
  - cron: 0 3 * * *
    timezone: UTC
  triggers:
  - name: support-model-changed
    type: event
    expect:
    - backslide.model.changed
    match:
      prefect.resource.id: backslide.suite.support
    parameters:
      trigger: model_changed
      change: '{{ event.payload.change | default('''') }}'
  work_pool:
    name: backslide
    job_variables:
      env:
        DO_NOT_TRACK: '1'
- name: support-watch
  entrypoint: backslide.flows.deployed.watch
  parameters:
    suite: data/demo/shop/suite.py
    store: null
    budget: 10.0
    max_calls: 10000
    notify: []
  schedules:
  - interval: 3600
  work_pool:
    name: backslide
    job_variables:
      env:
        DO_NOT_TRACK: '1'
