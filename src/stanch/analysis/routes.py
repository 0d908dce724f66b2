def name(case, f):
    return f
