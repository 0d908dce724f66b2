from stanch.knowledge._facts import Fact

FACTS = (Fact("holder", r" _pytest\.(?!fixtures\.FixtureDef)", "pytest's record of each test", kind="bounded"),)
