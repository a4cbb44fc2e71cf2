# A cordon policy. Use it with `cordon run -p FILE -- COMMAND`.
# Every key is optional; `cordon check -p FILE` prints the result with its defaults.
version: 1

task:
  must_touch: [this repository]
  never_touch: [~/.ssh, production data]

workspace:
  # mode: staged   # changes then wait for `cordon export`
  hide: []      # secrets beside the built-in patterns, such as "*.tfstate"
  protect: []   # files that the host later runs, such as Jenkinsfile

# Host folders to show inside, read-only unless write or private is true:
# mounts:
#   - {path: ~/toolchain, at: /opt/toolchain, reason: the compiler}

# Hosts that the sandbox may reach. The port defaults to 443:
# network:
#   allow: [mirror.example, "localhost:5432"]

# Variables inside. null passes the host's value:
# env: {CI: "1", TZ: null}

limits:
  timeout: 1h
  # Once stated, these two refuse to start where no cgroup can enforce them:
  # memory: 4GiB
  # cpus: 2
