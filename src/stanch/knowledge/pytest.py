from stanch.knowledge._facts import Fact

FACTS = (Fact("holder", r"\b_?pytest\b|\bpluggy\b", "pytest's record of each test", kind="bounded"),)
