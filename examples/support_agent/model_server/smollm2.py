"""A small open model. The first run downloads it (270 MB). It is too small to call tools."""

import zlib

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from model_server import scripted

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

_tokenizer = AutoTokenizer.from_pretrained(NAME)
_model = AutoModelForCausalLM.from_pretrained(NAME).float()  # half precision is slow on most CPUs


def answer(request, seed):
    if request["messages"][0]["content"].startswith("Grade"):  # it seldom gives a score
        return scripted.answer(request, seed)
    inputs = _tokenizer.apply_chat_template(
        request["messages"], add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    torch.manual_seed(zlib.crc32(seed.encode()))
    [tokens] = _model.generate(**inputs, do_sample=True, temperature=0.7, max_new_tokens=24)
    read = inputs["input_ids"].shape[1]
    text = _tokenizer.decode(tokens[read:], skip_special_tokens=True)
    return {"content": text}, read, len(tokens) - read
