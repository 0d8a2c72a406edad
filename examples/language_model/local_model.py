"""A small open model, run on this machine. The first run downloads it (270 MB)."""

import threading

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

_tokenizer = AutoTokenizer.from_pretrained(NAME)
_model = AutoModelForCausalLM.from_pretrained(NAME).float()  # half precision is slow on most CPUs
_one_at_a_time = threading.Lock()  # torch has one seed for all the threads of --overlap


def ask(prompt, seed):
    inputs = _tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    with _one_at_a_time:
        torch.manual_seed(seed)
        [tokens] = _model.generate(**inputs, do_sample=True, temperature=0.7, max_new_tokens=24)
    reply = _tokenizer.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return reply, len(tokens), NAME
