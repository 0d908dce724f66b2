"""Tell the user's source files from those of libraries and stanch's own, and shorten both."""

_INSTALL_FOLDERS = ("/site-packages/", "/dist-packages/")
_STANDARD_FOLDERS = ("/lib/python3", "/lib64/python3", "/Lib/")
_SCRIPT_FOLDERS = ("bin", "Scripts")
_OWN_FOLDER = __file__.replace("\\", "/").rpartition("/model/")[0] + "/"


def is_own(file: str) -> bool:
    return file.replace("\\", "/").startswith(_OWN_FOLDER) or file == "<stanch step>"


def is_library(file: str) -> bool:
    file = file.replace("\\", "/")
    if file.startswith("<"):
        return file not in ("<string>", "<stdin>")
    if any(folder in file for folder in _INSTALL_FOLDERS + _STANDARD_FOLDERS) or is_own(file):
        return True
    is_launcher = file.rpartition("/")[0].rpartition("/")[2] in _SCRIPT_FOLDERS and not file.endswith(".py")
    # Cython gives its frames a path relative to where the library was built.
    return is_launcher or file.endswith((".pyx", ".pxd", ".pxi"))


def shorten(file: str, working_folder: str) -> str:
    """Return a name to search for, without the folders that identify the user or the machine."""
    file = file.replace("\\", "/")
    for folder in _INSTALL_FOLDERS:
        if folder in file:
            return file.rpartition(folder)[2]
    for folder in _STANDARD_FOLDERS:
        if folder in file:
            rest = file.rpartition(folder)[2]
            return rest if folder.endswith("/") else rest.partition("/")[2]
    inside = file.removeprefix(working_folder.replace("\\", "/").rstrip("/") + "/")
    is_absolute = inside.startswith("/") or inside[1:2] == ":"
    return file.rpartition("/")[2] if is_absolute or working_folder == "/" else inside
