from stanch.knowledge._facts import Fact, Fix

FACTS = (
    Fact(
        "holder",
        r"^matplotlib\._pylab_helpers\.Gcf\b",
        "pyplot's open figures",
        "pyplot keeps each figure until plt.close(figure). A Figure() made directly is not kept.",
    ),
)

FIXES = (
    Fix(
        lambda evidence: evidence.instance_of("matplotlib._pylab_helpers"),
        'plt.close("all") before each step, and gc.collect() {every}',
        prelude="import gc\nimport matplotlib.pyplot",
        before='matplotlib.pyplot.close("all")',
        after="gc.collect()  # A figure is a cycle.",
        times=10,
    ),
)
