"""Puts a new head on a pretrained encoder, and trains both to tell weather from food."""

import numpy as np

import axlane

texts = ["It rains all day.", "The soup is salty.", "A storm is coming.", "I baked some bread."]
encoder = axlane.load("hf:sentence-transformers/all-MiniLM-L6-v2/model.safetensors")
tokenize = axlane.Tokenizer(encoder)

b = axlane.Builder.continuing(encoder)
logits = b["last_hidden_state"].slice("time", 0, 1).linear("head", ["time", "embed"], "K=2")
trainer = axlane.Trainer(b.finish(loss=logits.cross_entropy(b.input("y", "i64[batch]"), "K")), axlane.AdamW(1e-4))
for _ in range(10):
    trainer.step(tokenize(texts) | {"y": np.array([0, 1, 0, 1])})

unseen = tokenize(["Snow is falling.", "The cake is sweet."])
predicted = axlane.Session(trainer.program().cut(list(unseen), "head")).run(None, unseen)[0].argmax(1)
print([("weather", "food")[number] for number in predicted])
