"""A spaCy prediction loop whose memory grows with every word that it has not seen before.

stanch check serve.py    finds the trigger and measures the fixes
stanch run serve.py      watches it as an ordinary program
"""

import itertools

import spacy

from stanch.inputs import texts


def setup():
    return {"nlp": spacy.blank("xx")}


def inputs():
    return texts(words=100, letters=10)


def step(state, text):
    return [token.text for token in state["nlp"](text)]


def main():
    state = setup()
    for text in itertools.islice(inputs(), 3000):
        step(state, text)


if __name__ == "__main__":
    main()
