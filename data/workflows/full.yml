# The whole suite with its hold-out: each night, and on new replies before a release.
# To hold a release back, make its job need one that `uses` this workflow, with `secrets: inherit`.
name: [[ name ]]-full

on:
  schedule:
    - cron: "17 3 * * *"
  push:
    tags: ["v*"]
  workflow_dispatch:
  workflow_call:
    secrets:
[% for key in keys %]
      [[ key ]]: {required: false}
[% endfor %]

permissions:
  contents: read

[% with minutes = 120, inputs = {
    "command": "${{ github.event_name == 'schedule' && 'nightly' || 'run' }}",
    "args": "${{ github.event_name != 'schedule' && '--fresh --holdout' || '' }}",
} %]
[% include "job.yml" %]
[% endwith %]
