"""ser-serve. `workers` runs `app` in each process, behind `security`.

- Live calls: `peers` parses the messages, `session` scores them through `feeder`, and `alerts`
  delivers the alerts.
- Recordings: `uploads`.
- `shared` holds what all workers see: the live calls and the counters.
"""
