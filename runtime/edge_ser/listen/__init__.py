"""Live recognition. `session` connects a source to the outputs through the audio loop.

- Sources (`source`): `microphone`, with `capture` and `devices`; `inputs` for pipes and files.
- The audio loop (`loop`): `health` and `levels`.
- Outputs (`output`): `terminal`; `mqtt`, with `broker` and `home_assistant`.
"""
