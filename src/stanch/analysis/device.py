def find(case):
    return []


def with_failures(f, h):
    return f
