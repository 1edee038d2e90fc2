"""The Pipecat example, in a real pipeline.

Pipecat pins old versions of soundfile and protobuf, so it needs a separate environment. The file's
name keeps it out of the main suite: run `pytest --noconftest` on its path.
"""

import asyncio
import wave

from pipecat.frames.frames import InputAudioRawFrame, LLMContextFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.tests.utils import SleepFrame, run_test

from edge_ser import CallTracker, Recognizer, StateChange
from examples.pipecat_emotion import EmotionFrame, EmotionProcessor
from support import SPEECH_PATH


def test_processor_forwards_audio_and_adds_state_and_alert_to_context():
    with wave.open(str(SPEECH_PATH)) as file:
        rate, audio = file.getframerate(), file.readframes(file.getnframes())
    audio = (audio + bytes(2 * rate)) * 4
    frames = [InputAudioRawFrame(audio[i : i + 640], rate, 1) for i in range(0, len(audio), 640)]
    # With these settings, any speech has an emotion and raises an alert.
    recognizer = Recognizer(labels=["angry"], false_alarm_rate=0.999, threshold=0)
    recognizer.priority_threshold = 0
    expected = CallTracker(recognizer, rate, "s16").feed(audio)
    assert [result.state for result in expected if isinstance(result, StateChange)][-1] == "angry"

    context = LLMContext()
    pipeline = Pipeline([EmotionProcessor(recognizer), LLMContextAggregatorPair(context).user()])
    frames_to_send = [*frames, SleepFrame(3)]
    received, _ = asyncio.run(run_test(pipeline, frames_to_send=frames_to_send, start_timeout=60))

    assert [frame for frame in received if isinstance(frame, InputAudioRawFrame)] == frames
    assert [frame.result for frame in received if isinstance(frame, EmotionFrame)] == expected
    assert sorted(message["content"].split(".")[0] for message in context.get_messages()) == [
        "The caller has sounded agitated for some time",
        "The caller now sounds angry",
    ]
    # The agent must not start to speak because of a message.
    assert not any(isinstance(frame, LLMContextFrame) for frame in received)
