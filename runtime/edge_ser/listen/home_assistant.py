"""The MQTT topics, and the discovery messages that define Home Assistant sensors."""

import json
import re
from collections.abc import Sequence

from edge_ser.results import UNCERTAIN
from edge_ser.tracking.state import IDLE


class Topics:
    def __init__(self, name: str) -> None:
        self.name = name
        # Home Assistant allows only these characters in an id, and none is a topic wildcard.
        slug = re.sub(r"[^A-Za-z0-9_-]", lambda m: f"_{ord(m[0]):x}", name.replace(" ", "_"))
        self.node_id = f"edge-ser-{slug}"
        self.event = f"edge-ser/{slug}/event"
        self.levels = f"edge-ser/{slug}/levels"
        self.state = f"edge-ser/{slug}/state"
        self.alert = f"edge-ser/{slug}/alert"
        self.availability = f"edge-ser/{slug}/availability"


def build_discovery_messages(prefix: str, topics: Topics, labels: Sequence[str]) -> dict[str, str]:
    """Return each sensor's JSON configuration, keyed by topic."""
    options = list(dict.fromkeys([*labels, UNCERTAIN, IDLE]))
    enum_fields = {"device_class": "enum", "options": options, "icon": "mdi:account-voice"}
    sensors: dict[tuple[str, str], dict[str, object]] = {
        ("sensor", "state"): {"name": "Emotion", "state_topic": topics.state, **enum_fields},
        ("sensor", "utterance"): {
            "name": "Last utterance",
            "state_topic": topics.event,
            "value_template": "{{ value_json.label }}",
            "json_attributes_topic": topics.event,
            # Home Assistant drops an attribute that is named "state".
            "json_attributes_template": (
                "{{ dict(value_json, steady_state=value_json.state) | tojson }}"
            ),
            **enum_fields,
        },
        ("binary_sensor", "speech"): {
            "name": "Speech",
            "state_topic": topics.levels,
            "value_template": "{{ 'ON' if value_json.speech else 'OFF' }}",
            "device_class": "sound",
        },
    }
    for dimension in ("arousal", "valence"):
        sensors["sensor", dimension] = {
            "name": dimension.capitalize(),
            "state_topic": topics.levels,
            # A null renders as "None", which Home Assistant treats as unknown.
            "value_template": "{{ value_json." + dimension + " }}",
            "state_class": "measurement",
            "suggested_display_precision": 2,
        }
    return {
        f"{prefix}/{component}/{topics.node_id}/{object_id}/config": json.dumps(
            {
                **sensor,
                "unique_id": f"{topics.node_id}-{object_id}",
                "availability_topic": topics.availability,
                "device": {
                    "identifiers": [topics.node_id],
                    "name": topics.name,
                    "model": "edge-ser",
                },
            }
        )
        for (component, object_id), sensor in sensors.items()
    }
