"""Any server that speaks the OpenAI chat completions API."""

import os

import httpx2


def ask(prompt, seed):
    response = httpx2.post(
        f"{os.environ['LLM_BASE_URL'].rstrip('/')}/chat/completions",
        headers={"Authorization": f"Bearer {os.environ['LLM_API_KEY']}"},
        json={
            "model": os.environ["LLM_MODEL"],
            "messages": [{"role": "user", "content": prompt}],
            "seed": seed,
            "temperature": 0.7,
            "max_tokens": 24,
        },
        timeout=60,
    )
    body = response.raise_for_status().json()  # the plugin retries a 429 or 5xx, then voids
    return body["choices"][0]["message"]["content"], body["usage"]["total_tokens"], body["model"]
