"""Plots the power spectrum of each channel of a WAV file. It needs Matplotlib.

python examples/spectrum.py speech.wav --output speech.png
"""

import argparse
import sys
import wave

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import structjit


def read_wav(path: str) -> tuple[NDArray[np.float32], int]:
    """Returns [channels, samples] between -1 and 1, and the sampling frequency."""
    with wave.open(path) as file:
        channels, width, rate, frames, *_ = file.getparams()
        stored = np.frombuffer(file.readframes(frames), np.uint8)
    whole_frames = stored[: len(stored) - len(stored) % (channels * width)]
    # Samples of any width become the high bytes of 32 bits. Only those of one byte have no sign.
    padded = np.zeros((len(whole_frames) // width, 4), np.uint8)
    padded[:, 4 - width :] = whole_frames.reshape(-1, width) ^ (128 if width == 1 else 0)
    samples = padded.view("<i4").reshape(-1, channels).T / 2**31
    return samples.astype(np.float32), rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a WAV file of integer samples")
    parser.add_argument("--output", default="spectrum.png", help="a PNG, SVG or PDF file")
    parser.add_argument("--segment", type=int, default=256, help="longer ones resolve more")
    arguments = parser.parse_args()
    try:
        signals, rate = read_wav(arguments.file)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"cannot read {arguments.file} as a WAV file of integer samples: {error}")
    if signals.size == 0:
        sys.exit(f"{arguments.file} has no samples")

    try:
        frequencies, powers = structjit.welch(signals, rate, nperseg=arguments.segment)
    except ValueError as error:
        sys.exit(f"cannot take the spectrum of {arguments.file}: {error}")

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for channel, power in enumerate(powers, 1):
        print(f"channel {channel}: peak at {frequencies[power.argmax()]:.2f} Hz")
        axes.plot(frequencies, 10 * np.log10(np.maximum(power, 1e-20)), label=f"channel {channel}")
    axes.set(xlabel="Frequency (Hz)", ylabel="Power (dB of full scale per Hz)")
    axes.legend()
    try:
        figure.savefig(arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {arguments.output}: {error}")


if __name__ == "__main__":
    main()
