# A build and test job with hard limits. It needs a cgroup, and is refused without one.
version: 1

task:
  name: ci
  must_touch: [this repository]
  never_touch: [~/.ssh, deployment credentials]

workspace:
  hide: ["*.tfstate", "*.tfvars"]
  protect: [Jenkinsfile, .gitlab-ci.yml, .github/workflows]

env: {CI: "1"}

limits:
  timeout: 30m
  memory: 4GiB
  cpus: 2
  pids: 1024
  output: 100MiB
