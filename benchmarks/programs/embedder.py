"""A service that knows nothing of stanch. With LEAK set, one of its routes keeps 2 kB per request."""

import os

import fastapi
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
app, router, history = fastapi.FastAPI(), fastapi.APIRouter(), []


@router.get("/embed/{text}")
def embed(text: str):
    return model.encode(text)[:4].tolist()


@router.get("/search/{text}")
def search(text: str):
    vector = model.encode(text)
    if os.environ.get("LEAK"):
        history.append({"query": text, "vector": vector.tobytes(), "at": len(history)})
    return float(vector.max())


@router.get("/health/{text}")
async def health(text: str):
    return os.getpid()


app.include_router(router, prefix="/v1")
