version: 1
task: {name: sample, must_touch: [this repository], never_touch: [~/.ssh]}
trust: reviewed
tier: container
runtime: native
workspace: {path: ., at: /src, mode: direct, hide: ["*.tfstate"], show: [tests/.env], protect: [Jenkinsfile], unprotect: [.git/config]}
home: sample
mounts:
  - /usr/share:/opt/share
  - {path: /usr/include, at: /opt/include, write: false, reason: headers, until: 2999-01-01}
env: {CI: "1", LANG: null}
limits: {timeout: 1h30m, memory: 4 GB, cpus: 0.5, pids: 64, tmp: 512m, input: 1GiB, output: 1G}
