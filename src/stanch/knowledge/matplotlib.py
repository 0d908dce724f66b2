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
        'plt.close("all") after each step, and gc.collect() with it',
        prelude="import gc\nimport matplotlib.pyplot",
        after='matplotlib.pyplot.close("all")\ngc.collect()  # A figure is a cycle.',
    ),
)
