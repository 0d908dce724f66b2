from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "holder",
        r"^__main__\.(Out|_oh|_{1,3})\b",
        "IPython's output history",
        "IPython keeps each cell's result in Out and _. `%reset -f out` clears them.",
        is_forgotten=True,
    ),
    Fact(
        "holder",
        r"^sys\.last_(traceback|value|exc)\b|\.InteractiveTB\.tb\b",
        "the last traceback",
        "It keeps the locals of every function that failed, until another exception replaces it: run `1/0`.",
        is_forgotten=True,
    ),
)
