"""Trains a small CNN from scratch on scikit-learn's 8x8 digits. Needs `pip install scikit-learn`."""

import numpy as np
from sklearn.datasets import load_digits

import axlane

pixels, digits = load_digits(return_X_y=True)
images = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8)

b = axlane.Builder()
x = b.input("x", "f32[B, C=1, H=8, W=8]").conv("conv1", "C=16", ["H", "W"], 3, padding=1).relu()
x = x.conv("conv2", "C=32", ["H", "W"], 3, padding=1).relu().max_pool(["H", "W"], 2)
logits = x.dropout(0.2).linear("head", ["C", "H", "W"], "K=10")
trainer = axlane.Trainer(b.finish(loss=logits.cross_entropy(b.input("y", "i64[B]"), "K")), axlane.AdamW(3e-3), seed=0)
for batch in np.random.default_rng(0).integers(0, 1500, (400, 32)):
    trainer.step({"x": images[batch], "y": digits[batch]})

[scores] = axlane.Session(trainer.program().cut("x", "head")).run(None, {"x": images[1500:]})
accuracy = (scores.argmax(1) == digits[1500:]).mean()
print(f"accuracy on unseen digits: {accuracy:.1%}")
