"""The debug log: where each error that stanch swallows came from. It is written if `STANCH_DEBUG` names a file."""

import os

VARIABLE = "STANCH_DEBUG"

_path = os.environ.get(VARIABLE) and os.path.abspath(os.environ[VARIABLE])


def describe_failure(error: BaseException, part: str = "stanch") -> str:
    """Log an error, and give its type and place, but not its message, which may quote the program's data."""
    places = []
    traceback = error.__traceback__
    while traceback:
        code = traceback.tb_frame.f_code
        places.append((os.path.basename(code.co_filename), code.co_name, traceback.tb_lineno))
        traceback = traceback.tb_next
    what = f"{part} failed with {type(error).__name__}"
    log("\n  ".join([what, *[f"{file}:{line} {function}" for file, function, line in places]]))
    return what + (" in {1}, line {2}".format(*places[-1]) if places else "")


def log(text: str) -> None:
    if _path:
        try:
            with open(_path, "a", encoding="utf-8") as file:
                file.write(f"[{os.getpid()}] {text}\n")
        except OSError:
            return
