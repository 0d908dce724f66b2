"""ordinary.py NAME: ordinary programs that do not leak. Each prints the same result every time."""

import asyncio
import concurrent.futures
import hashlib
import io
import json
import random
import socket
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path


def trainer():
    import torch
    import transformers

    transformers.set_seed(0)
    torch.set_num_threads(1)
    config = transformers.BertConfig(
        vocab_size=500, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128
    )
    rows = [{"input_ids": torch.randint(500, (32,)), "labels": n % 2} for n in range(800)]
    options = transformers.TrainingArguments(
        "out",
        num_train_epochs=6,
        eval_strategy="epoch",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    job = transformers.Trainer(
        transformers.BertForSequenceClassification(config), options, train_dataset=rows, eval_dataset=rows[:100]
    )
    job.remove_callback(transformers.PrinterCallback)
    return round(job.train().training_loss, 4)


def grid_search():
    from sklearn import datasets, ensemble, model_selection

    grid = {"max_depth": [2, 4, 6, 8], "n_estimators": [20, 40, 60], "max_features": [4, 8]}
    search = model_selection.GridSearchCV(ensemble.RandomForestClassifier(random_state=0), grid, cv=4)
    return search.fit(*datasets.load_digits(return_X_y=True)).best_params_


def pandas_job():
    import numpy
    import pandas

    rng, total = numpy.random.default_rng(0), None
    for _ in range(120):
        text = pandas.DataFrame({"shop": rng.integers(50, size=20_000), "price": rng.random(20_000)}).to_csv()
        sums = pandas.read_csv(io.StringIO(text)).groupby("shop")["price"].sum()
        total = sums if total is None else total + sums
    return round(total.sum())


def uvicorn_load():
    import fastapi
    import httpx
    import uvicorn

    api, listener = fastapi.FastAPI(), socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @api.get("/{number}")
    def double(number: int):
        return 2 * number

    server = uvicorn.Server(uvicorn.Config(api, log_level="error"))
    threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
    with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False) as client:
        return sum(client.get(f"/{number}").json() for number in range(5000))


def pytest_run():
    Path("test_many.py").write_text(
        "import pytest\n@pytest.mark.parametrize('n', range(2000))\n"
        "def test(n, monkeypatch): assert sum(range(100_000)) > n\n"
    )
    return subprocess.run([sys.executable, "-m", "pytest", "-q", "test_many.py"], capture_output=True).returncode


def data_loader():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    data, model = torch.utils.data.TensorDataset(torch.rand(20_000, 64)), torch.nn.Linear(64, 1)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(10):
        for (batch,) in torch.utils.data.DataLoader(data, 32, shuffle=True, num_workers=2):
            optimizer.zero_grad()
            (loss := model(batch).square().mean()).backward()
            optimizer.step()
    return round(loss.item(), 5)


def asyncio_tasks():
    async def square(number):
        await asyncio.sleep(0.001)
        return number * number

    async def main():
        return sum([sum(await asyncio.gather(*map(square, range(500)))) for _ in range(700)])

    return asyncio.run(main())


def digest(number):
    return hashlib.sha256(random.Random(number).randbytes(2_000_000)).digest()[0]


def process_pool():
    with concurrent.futures.ProcessPoolExecutor(2) as pool:
        return sum(pool.map(digest, range(1200)))


def sqlite_job():
    database = sqlite3.connect("job.sqlite")
    database.executescript("drop table if exists t; create table t (n primary key, body)")
    for start in range(0, 1_000_000, 1000):
        database.executemany("insert into t values (?, ?)", ((n, json.dumps([n])) for n in range(start, start + 1000)))
        database.commit()
    return database.execute("select count(*) from t").fetchone()


def plots():
    from matplotlib.figure import Figure

    for number in range(90):
        figure = Figure()
        figure.subplots().plot(range(number))
        figure.savefig(image := io.BytesIO())
    return len(image.getvalue())


def spacy_texts():
    import spacy

    nlp, words, rng = spacy.blank("en"), [f"word{n}" for n in range(2000)], random.Random(0)
    return sum(map(len, nlp.pipe(" ".join(rng.choices(words, k=100)) for _ in range(25_000))))


NAMES = [
    function.__name__
    for function in (
        trainer,
        grid_search,
        pandas_job,
        uvicorn_load,
        pytest_run,
        data_loader,
        asyncio_tasks,
        process_pool,
        sqlite_job,
        plots,
        spacy_texts,
    )
]

if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
