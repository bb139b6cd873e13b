"""OpenAI's own client against the command, and what the server refuses."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import openai
import peft
import pydantic
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from encoders import write_encoder
from language_models import TEXTS, continuation, executable, load, update, write_model
from models import assert_close
from servers import serving

HELLO = [{"role": "user", "content": "Who keeps the light?"}]
GREEDY = {"model": "tiny", "temperature": 0, "max_tokens": 12}
CHAT = "/v1/chat/completions"
TEMPLATE = (
    "{{ bos_token }}{% if tools is iterable %}{{ tools | tojson }}{% endif %}{% for turn in messages %}"
    "{{ turn.role }}\n{{ turn.content or '' }}{% for call in turn.tool_calls or [] %}{{ call.function | tojson }}"
    "{% endfor %}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant\n{% endif %}"
)
ENDLESS = {"model": "tiny", "messages": HELLO, "stream": True, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write_model(folder / "tiny")
    update(folder / "tiny/config.json", {"max_position_embeddings": 100_000})
    update(folder / "tiny/tokenizer_config.json", {"chat_template": TEMPLATE})
    settings = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    peft.get_peft_model(load(folder / "tiny"), settings).save_pretrained(folder / "tuned")
    write_encoder(folder / "bert")
    SentenceTransformer(str(folder / "bert")).save(str(folder / "embedder"), create_model_card=False)
    write_encoder(folder / "reranker", "ForSequenceClassification", num_labels=1)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder / "tiny", folder / "embedder", f"best={folder}/reranker", "--adapter", folder / "tuned") as own:
        yield own


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder / "tiny")


def prompt_of(tokenizer, messages, **more):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False, **more)


def test_models_are_listed(client, server):
    assert [model.id for model in client.models.list()] == ["tiny", "embedder", "best", "tuned"]
    assert client.models.retrieve("best").id == "best"
    assert server.ask("/health") == (200, {"status": "ok"})


@pytest.mark.parametrize("name", ["tiny", "tuned"])
def test_a_chat_has_transformers_text_and_probabilities(client, folder, tokenizer, name):
    model, prompt = load(folder / name), prompt_of(tokenizer, HELLO)
    tokens = continuation(model, prompt, 12)
    answer = client.chat.completions.create(messages=HELLO, logprobs=True, top_logprobs=3, **GREEDY | {"model": name})
    (choice,) = answer.choices
    assert (choice.message.content, choice.finish_reason) == (tokenizer.decode(tokens), "length")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(prompt), 12)
    expected = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(-1).topk(3).values
    ours = [[other.logprob for other in token.top_logprobs] for token in choice.logprobs.content]
    np.testing.assert_allclose(ours, expected.detach(), atol=2e-2)


def test_a_stream_has_the_same_text_and_stops_alike(client):
    whole = client.chat.completions.create(messages=HELLO, **GREEDY).choices[0].message.content
    for stop in [None, whole[5:9]]:
        usage = {"include_usage": True}
        *parts, last = client.chat.completions.create(
            messages=HELLO, stream=True, stream_options=usage, stop=stop, **GREEDY
        )
        assert "".join(part.choices[0].delta.content for part in parts) == (whole.split(stop)[0] if stop else whole)
        assert parts[-1].choices[0].finish_reason == ("stop" if stop else "length")
        assert last.usage.prompt_tokens_details.cached_tokens == last.usage.prompt_tokens - 1


def test_only_a_seed_repeats_a_sample(client):
    def texts(**more):
        answer = client.chat.completions.create(model="tiny", messages=HELLO, max_tokens=20, n=2, **more)
        return [choice.message.content for choice in answer.choices]

    assert texts(seed=7) == texts(seed=7)
    assert len({*texts(seed=7), *texts(), *texts()}) == 6


def test_completions(client, folder, tokenizer):
    prompts = [tokenizer.encode(text) for text in TEXTS[:2]]
    expected = [tokenizer.decode(continuation(load(folder / "tiny"), prompt, 12)) for prompt in prompts]
    for given in [TEXTS[:2], prompts]:
        answer = client.completions.create(prompt=given, logprobs=2, **GREEDY)
        assert [choice.text for choice in answer.choices] == expected
        assert len(answer.choices[0].logprobs.token_logprobs) == 12
    parts = client.completions.create(prompt=TEXTS[0], stream=True, **GREEDY)
    assert "".join(part.choices[0].text for part in parts) == expected[0]


class Tide(pydantic.BaseModel):
    kind: Literal["ebb", "flood"]
    is_safe: bool
    hours: list[Literal[1, 2, 3]] = pydantic.Field(max_length=3)


def test_a_schema_is_followed(client):
    answer = client.chat.completions.parse(model="tiny", messages=HELLO, response_format=Tide, n=8, seed=0)
    assert len({choice.message.parsed.model_dump_json() for choice in answer.choices}) > 1


def test_tools_are_shown_called_and_answered(client, tokenizer):
    tools = [openai.pydantic_function_tool(Tide)]
    request = {"model": "tiny", "messages": HELLO, "tools": tools, "tool_choice": "required", "seed": 1}
    answer = client.chat.completions.create(**request)
    (call,) = answer.choices[0].message.tool_calls
    assert answer.usage.prompt_tokens == len(prompt_of(tokenizer, HELLO, tools=tools))
    assert (call.function.name, answer.choices[0].finish_reason) == ("Tide", "tool_calls")
    with client.chat.completions.stream(**request) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.parsed_arguments == Tide.model_validate_json(call.function.arguments)

    result = {"role": "tool", "tool_call_id": call.id, "content": "low"}
    later = client.chat.completions.create(messages=[*HELLO, answer.choices[0].message, result], **GREEDY)
    called = {"function": {"name": "Tide", "arguments": json.loads(call.function.arguments)}}
    assert later.usage.prompt_tokens == len(
        prompt_of(tokenizer, [*HELLO, {"role": "assistant", "tool_calls": [called]}, result])
    )


def test_a_typed_special_token_stays_text(client, tokenizer):
    def count(text):
        return client.chat.completions.create(
            messages=[{"role": "user", "content": text}], **GREEDY
        ).usage.prompt_tokens

    assert count("</s>") - count("") == len(tokenizer.encode("</s>", split_special_tokens=True)) > 1


def test_embeddings(client, folder):
    theirs = SentenceTransformer(str(folder / "embedder")).encode(TEXTS)
    usual, floats = (
        np.float32([entry.embedding for entry in client.embeddings.create(model="embedder", input=TEXTS, **more).data])
        for more in [{}, {"encoding_format": "float"}]
    )
    assert_close(usual, theirs)
    assert usual.tolist() == floats.tolist()
    for text, vector in zip(TEXTS[:9], usual, strict=False):
        assert client.embeddings.create(model="embedder", input=text).data[0].embedding == vector.tolist()
    with pytest.raises(openai.BadRequestError, match="truncate"):
        client.embeddings.create(model="embedder", input="tide " * 200)
    assert (
        client.embeddings.create(
            model="embedder", input="tide " * 200, extra_body={"truncate": True}
        ).usage.total_tokens
        == 128
    )


def test_reranking(client, folder):
    theirs = CrossEncoder(str(folder / "reranker")).predict([("tide", text) for text in TEXTS[:6]])
    body = {"model": "best", "query": "tide", "documents": TEXTS[:6], "top_n": 3, "return_documents": True}
    results = client.post("/rerank", body=body, cast_to=object)["results"]
    assert [result["document"]["text"] for result in results] == [TEXTS[index] for index in np.argsort(-theirs)[:3]]
    assert [result["relevance_score"] for result in results] == pytest.approx(sorted(theirs)[:-4:-1], abs=1e-5)


def test_requests_together_have_the_bits_that_they_have_alone(server):
    def choices(text):
        body = {"model": "tiny", "prompt": text * 9, "seed": 3, "max_tokens": 40, "logprobs": 5}
        return server.ask("/v1/completions", body)[1]["choices"]

    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(choices, TEXTS[:24])) == list(map(choices, TEXTS[:24]))
    metrics = server.metrics()
    assert metrics['axlane_generated_tokens_total{model="tiny"}'] > 48
    assert (
        0
        < metrics['axlane_token_seconds{model="tiny",quantile="0.5"}']
        <= metrics['axlane_token_seconds{model="tiny",quantile="0.99"}']
    )


@pytest.mark.parametrize(
    ("change", "status", "named"),
    [
        ({"model": "hf:some/model"}, 404, "tiny"),
        ({"model": "embedder"}, 400, "no language model"),
        ({"prediction": {"type": "content"}}, 400, "prediction"),
        ({"temperature": 3}, 400, "temperature"),
        ({"max_tokens": "many"}, 400, "max_tokens"),
        ({"n": 17}, 400, "`n`"),
        ({"logit_bias": {"9999": 1}}, 400, "9999"),
        ({"messages": []}, 400, "messages"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]},
            400,
            "messages[0]",
        ),
        ({"messages": [{"role": "user", "content": "tide, " * 20_000}]}, 400, "16384"),
        ({"messages": [{"role": "user", "content": "a" * 2**21}]}, 413, "2097152"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "other.json"}}}},
            400,
            "schema",
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"uniqueItems": True}}}},
            400,
            "uniqueItems",
        ),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"title": "a" * 2**16}}}}, 400, "65536"),
    ],
)
def test_a_bad_request_is_told_why(client, change, status, named):
    with pytest.raises(openai.APIStatusError) as raised:
        client.chat.completions.create(messages=HELLO, extra_body=change, **GREEDY)
    assert (raised.value.status_code, raised.value.type) == (status, "invalid_request_error")
    assert named in raised.value.body["message"]


def test_other_mistakes_have_the_same_form(server):
    for path, body, status in [(CHAT, b"{", 400), (CHAT, b"[" * 9999, 400), (CHAT, None, 405), ("/v2", None, 404)]:
        own, answer = server.ask(path, body)
        assert (own, answer["error"]["type"]) == (status, "invalid_request_error")


def test_web_pages_are_refused(server):
    for headers in [{"Origin": "null"}, {"Host": "tides.example"}, {"Sec-Fetch-Site": "cross-site"}]:
        assert (
            server.ask("/v1/models", headers=headers)[0]
            == server.ask(CHAT, {"messages": HELLO} | GREEDY, headers)[0]
            == 403
        )
    assert server.ask("/v1/models", headers={"Host": "localhost:1"})[0] == 200


def test_other_hosts_need_a_key(folder):
    refused = subprocess.run(
        [executable(), "serve", folder / "tiny", "--host", "0.0.0.0"], capture_output=True, text=True, timeout=60
    )
    assert (refused.returncode, "--api-key" in refused.stderr) == (1, True)
    with serving(folder / "tiny", "--api-key", "sesame") as server:
        assert server.client("sesame").models.list().data[0].id == "tiny"
        with pytest.raises(openai.AuthenticationError):
            server.client("sesam").models.list()
        assert [server.ask(path)[0] for path in ["/metrics", "/health"]] == [401, 200]


def test_a_slow_client_holds_up_nobody_and_one_that_leaves_frees_its_place(folder):
    with serving(folder / "tiny", "--queue", 2, "--cache-tokens", 100_000) as server, server.client() as client:
        unread = server.send(CHAT, ENDLESS)
        server.wait_for_queue(1)
        assert client.chat.completions.create(messages=HELLO, **GREEDY).usage.completion_tokens == 12
        waiting = server.send(CHAT, ENDLESS | {"stream": False})
        server.wait_for_queue(2)
        with pytest.raises(openai.RateLimitError):
            client.chat.completions.create(messages=HELLO, **GREEDY)
        unread.close()
        waiting.close()
        server.wait_for_queue(0)
        assert server.metrics()['axlane_generated_tokens_total{model="tiny"}'] < 50_000


def test_sigterm_lets_a_request_finish_and_no_prompt_is_logged(folder):
    with serving(folder / "tiny") as server:
        response = server.send(CHAT, ENDLESS | {"max_tokens": 500}).getresponse()
        server.process.send_signal(signal.SIGTERM)
        *_, last, done = response.read().decode().strip().split("\n\n")
        assert (json.loads(last.removeprefix("data: "))["choices"][0]["finish_reason"], done) == (
            "length",
            "data: [DONE]",
        )
        assert (server.process.wait(60), server.process.stderr.read()) == (0, "")
