# A throw-away experiment that sees none of your files:
#   cordon run -p FILE -- python3 - < script.py
version: 1

workspace:
  mode: empty

limits:
  timeout: 1m
  pids: 128
  tmp: 256MiB
  output: 10MiB
