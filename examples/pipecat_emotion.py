"""A Pipecat processor that tells the agent's language model how the caller sounds.

recognizer = Recognizer()  # shared by all calls
pipeline = Pipeline([transport.input(), EmotionProcessor(recognizer), stt, user_aggregator, ...])
"""

import asyncio
from dataclasses import dataclass

import numpy as np
from pipecat.frames.frames import DataFrame, Frame, InputAudioRawFrame, LLMMessagesAppendFrame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor

from edge_ser import UNCERTAIN, Alert, CallEvent, CallTracker, Recognizer, StateChange


@dataclass
class EmotionFrame(DataFrame):
    """Carries each result to later processors, such as one that transfers the call on an alert."""

    result: CallEvent | StateChange | Alert


class EmotionProcessor(FrameProcessor):
    """Passes every frame on, and adds a message to the context when the caller's state changes."""

    def __init__(self, recognizer: Recognizer, **kwargs) -> None:
        super().__init__(**kwargs)
        self._recognizer = recognizer
        self._reported_state = "neutral"
        self.tracker: CallTracker | None = None

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        await self.push_frame(frame, direction)
        if not isinstance(frame, InputAudioRawFrame) or direction is not FrameDirection.DOWNSTREAM:
            return
        self.tracker = self.tracker or CallTracker(self._recognizer, frame.sample_rate)
        samples = np.frombuffer(frame.audio, "<i2")[:: frame.num_channels]
        # A thread keeps a large model from stalling the agent's audio.
        for result in await asyncio.to_thread(self.tracker.feed, samples):
            await self.push_frame(EmotionFrame(result))
            if isinstance(result, Alert):
                await self._add_message("The caller has sounded agitated for some time.")
            elif result.state not in (self._reported_state, "idle", UNCERTAIN):
                self._reported_state = result.state
                await self._add_message(f"The caller now sounds {result.state}.")

    async def _add_message(self, text: str) -> None:
        content = f"{text} This is an estimate from the voice alone, so do not mention it."
        message = {"role": "developer", "content": content}
        await self.push_frame(LLMMessagesAppendFrame([message], run_llm=False))
