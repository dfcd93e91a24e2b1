"""Computes the log-mel features that Whisper takes, from a WAV file of speech at 16 kHz.

python examples/log_mel.py speech.wav --output features.npy
"""

import argparse
import sys
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import structjit
from spectrum import read_wav

RATE = 16000
FRAME = 400
HOP = 160
CHUNK = 30 * RATE

Floats = NDArray[np.float32]


def mel_filters(bands: int) -> Floats:
    """Triangles of equal area, [bands, frequencies], evenly spaced on Slaney's mel scale."""
    # The scale is linear up to 1 kHz, which is 15 mels. Each further 27 are a factor of 6.4.
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    frequencies = np.fft.rfftfreq(FRAME, 1 / RATE)
    corners = [edges[band : band + 3] for band in range(bands)]
    triangles = [np.interp(frequencies, own, (0, 2 / (own[2] - own[0]), 0)) for own in corners]
    return np.array(triangles, np.float32)


def log_mel(samples: Floats, bands: int = 80) -> Floats:
    """Returns [chunks, bands, 3000]. Each chunk is 30 seconds, and silence fills the last."""
    chunks = np.pad(samples, (0, -len(samples) % CHUNK)).reshape(-1, CHUNK)
    window = np.hanning(FRAME + 1)[:-1]
    power = structjit.stft(chunks, FRAME, HOP, window=window, power=2)[..., :-1]
    bels = np.log10(np.maximum(mel_filters(bands) @ power, 1e-10))
    floor = bels.max(axis=(1, 2), keepdims=True) - 8
    features: Floats = (np.maximum(bels, floor) + 4) / 4
    return features


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a WAV file of integer samples; its channels are averaged")
    parser.add_argument("--output", default="features.npy", help="a NumPy file")
    parser.add_argument("--bands", type=int, choices=(80, 128), default=80, help="large-v3 has 128")
    arguments = parser.parse_args()
    try:
        signals, rate = read_wav(arguments.file)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"cannot read {arguments.file} as a WAV file of integer samples: {error}")
    if signals.size == 0:
        sys.exit(f"{arguments.file} has no samples")
    if rate != RATE:
        sys.exit(f"{arguments.file} is sampled at {rate} Hz, but Whisper takes {RATE}: resample it")

    features = log_mel(signals.mean(axis=0), arguments.bands)
    try:
        with Path(arguments.output).open("wb") as file:
            np.save(file, features)
    except OSError as error:
        sys.exit(f"cannot write {arguments.output}: {error}")
    print(f"{arguments.output}: features of shape {list(features.shape)}")


if __name__ == "__main__":
    main()
