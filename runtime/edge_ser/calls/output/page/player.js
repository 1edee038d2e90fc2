// The footer, which plays one segment and lets the user correct its label.
const MAX_SEEK_ERROR_SECONDS = 0.5;
const MAX_PLAYBACK_RATE = 16;
const FAST_FORWARD_POLL_MILLISECONDS = 10;
const OUTPUT_LATENCY_SECONDS = 0.1;
const IS_CHROMIUM = navigator.userAgent.includes("Chrome/");
const IS_FIREFOX = navigator.userAgent.includes("Firefox/");
const audio = findElement("audio");
const correctionSelect = findElement("#correct");
let stopSeconds = Infinity;
let playTrigger = null;
let fastForwardTimer = null;

// Returns the time to request, and the seconds to skip from there to the segment's start.
function getSeekTimes(channel, segment) {
  // After a load, Firefox seeks in MP3 by counting frames.
  if (!channel.seek_table || IS_FIREFOX) return [segment.start, 0];
  const [durationFraction, skipSeconds] = channel.seek_table[segment.index];
  return [durationFraction * audio.duration, skipSeconds];
}

// Plays muted until the clock reaches `startSeconds`, slowing down so as not to overshoot.
function fastForward(startSeconds) {
  const remainingSeconds = startSeconds - audio.currentTime;
  audio.playbackRate = Math.min(Math.max(Math.floor(2 * remainingSeconds), 1), MAX_PLAYBACK_RATE);
  audio.muted = remainingSeconds > OUTPUT_LATENCY_SECONDS;
  if (audio.muted) fastForwardTimer = setTimeout(fastForward, FAST_FORWARD_POLL_MILLISECONDS, startSeconds);
}

// `redrawRows` is called after a correction.
function playSegment(call, channel, segment, redrawRows) {
  const describeSelection = () => `${call.name}, ${channel.side}, ${describeSegment(channel, segment)}`;
  const showStatus = (error = "") => findElement("#playing")
    .replaceChildren(createElement("strong", {}, error), error && " Open it in a player: ", describeSelection());
  const showError = (error) => {
    audio.pause();
    audio.hidden = true;
    showStatus(error);
  };
  playTrigger = document.activeElement;
  findElement("#player").hidden = audio.hidden = false;
  correctionSelect.value = getCorrectedLabel(channel, segment) ?? "";
  correctionSelect.onchange = () => {
    setCorrection(channel, segment, correctionSelect.value);
    findElement("#playing").lastChild.replaceWith(describeSelection());
    // Redrawing replaces the trigger, to which the focus returns.
    const body = playTrigger?.closest("tbody");
    const listControls = () => [...body?.querySelectorAll("button, canvas") ?? []];
    const triggerIndex = listControls().indexOf(playTrigger);
    redrawRows();
    playTrigger = listControls()[triggerIndex];
  };
  audio.pause();
  audio.onloadedmetadata = audio.onseeked = audio.onerror = null;
  clearTimeout(fastForwardTimer);
  if (fastForwardTimer) fastForward(0); // Restores the rate and unmutes.
  fastForwardTimer = null;
  showStatus();
  // The recording is preferred to the clip, because playback can continue past the segment.
  const startPlayback = (useClip) => {
    const handleError = (error) => (!useClip && segment.isWorst && channel.clip_url ? startPlayback(true) : showError(error));
    const canSeek = channel.playable && (!channel.seek_table || IS_CHROMIUM || IS_FIREFOX);
    if (!useClip && !canSeek) return handleError("This browser cannot play this recording from that time. ser-score --clips makes the worst segment playable.");
    const url = useClip ? channel.clip_url : channel.url;
    // In variable-rate MP3, the native controls would display wrong times and seek inexactly.
    const isVariableRate = !useClip && channel.seek_table;
    audio.controls = !isVariableRate;
    audio.onerror = () => handleError("This browser cannot play the file, or it has moved.");
    audio.onloadedmetadata = () => {
      const [requestSeconds, skipSeconds] = useClip ? [0, 0] : getSeekTimes(channel, segment);
      const startSeconds = requestSeconds + skipSeconds;
      audio.onseeked = () => {
        audio.onseeked = null;
        if (Math.abs(audio.currentTime - requestSeconds) > MAX_SEEK_ERROR_SECONDS) return handleError("This browser cannot jump to that time.");
        stopSeconds = useClip ? Infinity : startSeconds + segment.end - segment.start;
        if (skipSeconds) fastForward(startSeconds);
        audio.play().catch(() => {}); // The promise is rejected if another click interrupts playback.
      };
      audio.currentTime = requestSeconds;
    };
    // In variable-rate MP3, earlier playback changes the result of a seek, so the file is reloaded.
    if (isVariableRate || audio.getAttribute("src") !== url || audio.error) audio.src = url;
    else if (audio.readyState) audio.onloadedmetadata();
  };
  startPlayback(false);
}

audio.ontimeupdate = () => {
  if (audio.currentTime < stopSeconds) return;
  audio.pause();
  stopSeconds = Infinity; // Resuming continues to the end of the call.
};

// Space toggles playback, instead of activating the focused play button again.
let isSpaceCaptured = false;
addEventListener("keydown", (event) => {
  if (event.key === "Escape") audio.pause();
  if (event.key !== " ") return;
  if (!event.repeat) {
    const canResume = audio.readyState && !audio.hidden && [document.body, playTrigger].includes(event.target);
    isSpaceCaptured = !event.target.matches("input, audio") && (!audio.paused || canResume);
    if (isSpaceCaptured && audio.paused) audio.play().catch(() => {});
    else if (isSpaceCaptured) audio.pause();
  }
  if (isSpaceCaptured) event.preventDefault();
});
addEventListener("keyup", (event) => {
  if (event.key === " " && isSpaceCaptured) event.preventDefault();
});

// In the tab order, the label follows the control that played the segment.
let isFocusRedirected = false;
correctionSelect.onblur = () => { isFocusRedirected = false; };
addEventListener("keydown", (event) => {
  if (event.key === "Tab" && !event.shiftKey && event.target === playTrigger) {
    event.preventDefault();
    correctionSelect.focus();
    isFocusRedirected = true;
  } else if (isFocusRedirected && ["Tab", "Escape"].includes(event.key)) {
    playTrigger?.focus(); // The default action of Tab then continues from the trigger.
    if (event.shiftKey) event.preventDefault();
  }
});

// The footer's height depends on its text, and it must not cover the focused control.
new ResizeObserver(([{ target: footer }]) => {
  document.documentElement.style.setProperty("--footer-height", `${footer.offsetHeight}px`);
  if (document.activeElement.closest("main")) document.activeElement.scrollIntoView({ block: "nearest" });
}).observe(findElement("#player"));

// The last label is "uncertain", which is not a correction.
for (const label of config.labels.slice(0, -1)) correctionSelect.append(new Option(`Sounds ${label}`, label));
