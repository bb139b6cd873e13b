"""Published applications, unchanged, on whatever `import onnxruntime` gives. It prints results and times as JSON.

python benches/python/applications.py [NAME ...]
python -m axlane.onnxruntime benches/python/applications.py [NAME ...]
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

LINES = ["The lamp is lit at dusk.", "High water comes at 18:45 today.", "Mind the tide, and mind the rocks."]

Job = Callable[[], Any]


def rapidocr() -> Job:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page, engine = Image.new("RGB", (800, 260), "white"), RapidOCR(params={"Global.log_level": "error"})
    ImageDraw.Draw(page).multiline_text((20, 20), "\n".join(LINES), "black", spacing=30, font_size=40)
    return lambda: [(read := engine(page)).txts, [*read.scores, *read.boxes.ravel().tolist()]]


def silero() -> Job:
    import torch
    from silero_vad import load_silero_vad

    # Ten seconds of a hum with a vowel's overtones, which comes and goes.
    times, model = np.arange(160_000) / 16_000, load_silero_vad(onnx=True)
    phase = 2 * np.pi * (120 * times + 3 * np.sin(9 * times))
    hum = sum(np.sin(overtone * phase) / (1 + (overtone - 5) ** 2) for overtone in range(1, 25))
    sound = torch.tensor(hum * np.maximum(np.sin(4 * times), 0) / 4, dtype=torch.float32)
    return lambda: [[], model.audio_forward(sound, 16_000).ravel().tolist()]


def magika() -> Job:
    from magika import Magika

    engine, files = Magika(), sorted(Path(__file__).parents[2].glob("*.*"))
    files = [file for file in files if file.is_file()] + sorted(Path(__file__).parent.glob("*.py"))

    def job() -> Any:
        kinds = engine.identify_paths(files)
        return [kind.output.label for kind in kinds], [kind.score for kind in kinds]

    return job


def piper() -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + ending) for ending in ["", ".json"]))
    # The two runtimes draw different noise.
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [
        [],
        np.concatenate([part.audio_float_array[::16] for part in voice.synthesize(" ".join(LINES), quiet)]).tolist(),
    ]


def main() -> None:
    applications = {start.__name__: start for start in [rapidocr, silero, magika, piper]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(applications), metavar="NAME", help=", ".join(applications))
    parser.add_argument("--repeat", type=int, default=5, help="timed calls, after the first")
    options, report = parser.parse_args(), {}
    for name in options.names:
        job, times = applications[name](), []
        for _ in range(1 + options.repeat):
            start = time.perf_counter()
            words, numbers = job()
            times.append(time.perf_counter() - start)
        report[name] = {"seconds": median(times[1:] or times), "words": words, "numbers": numbers}
    print(
        json.dumps(
            {"applications": report, "loads_onnxruntime": "/onnxruntime/capi/" in Path("/proc/self/maps").read_text()}
        )
    )


if __name__ == "__main__":
    main()
